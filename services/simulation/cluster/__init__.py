"""A simulated Kubernetes: its API server, its controllers and its kubelets."""
