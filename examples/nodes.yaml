# Two nodes for `wakeline simulate`. For your own: kubectl get nodes -o json > nodes.json
apiVersion: v1
kind: Node
metadata: {name: cpu-1}
status:
  allocatable: {cpu: 8, memory: 32Gi}
---
apiVersion: v1
kind: Node
metadata: {name: gpu-1}
status:
  allocatable: {cpu: 16, memory: 64Gi, nvidia.com/gpu: 4}
