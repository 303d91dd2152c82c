"""A one-node Kubernetes cluster with real pods, and what the tests do to it."""
