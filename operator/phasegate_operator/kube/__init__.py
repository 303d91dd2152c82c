"""The client of the API server, which the operator and the commands share."""
