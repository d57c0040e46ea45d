"""The one way to Kubernetes: an interface, a real client, and readers of its objects."""
