"""Translates Compose services into Kubernetes objects. Nothing here talks to a cluster."""
