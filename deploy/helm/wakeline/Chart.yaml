apiVersion: v2
name: wakeline
description: A scheduler that shares GPUs fairly, and says why jobs wait and who used what
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
