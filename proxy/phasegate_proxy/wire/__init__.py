"""Wire protocols: everything between a socket and a request."""
