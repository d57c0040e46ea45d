"""The chart on a cluster with real kubelets. It needs only kubectl, helm and Python's library."""
