"""Tells ingress-nginx's users what will change, and turns their annotations into policies."""
