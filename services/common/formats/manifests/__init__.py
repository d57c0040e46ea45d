"""Reading Kubernetes manifests and `kubectl get` dumps, and expanding workloads into pods."""
