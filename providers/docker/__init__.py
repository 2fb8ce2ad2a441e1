"""Runs a project on a Docker engine, whether it is local or remote."""
