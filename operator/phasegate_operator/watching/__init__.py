"""The operator's copy of the cluster's objects."""
