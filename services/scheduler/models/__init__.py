"""Places the replicas of models on model servers."""
