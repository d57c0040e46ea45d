apiVersion: v2
name: wakeline
description: An event-sourced scheduler and state synchronizer for batch and ML work
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
