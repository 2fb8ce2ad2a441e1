"""Applies, undoes and removes a revision on a cluster."""
