"""What users read in the cluster: statuses and Events."""
