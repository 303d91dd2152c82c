"""Translates ingress-nginx's annotations and ConfigMap into routes and GatewayPolicy specs."""
