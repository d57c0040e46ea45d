"""Which node takes a pod: kube-scheduler's hard rules, and a score among the nodes that pass."""
