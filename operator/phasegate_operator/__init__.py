"""The control plane: turns Kubernetes objects into snapshots and feeds them to proxies."""
