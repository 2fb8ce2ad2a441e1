"""Hints that look at the project. Each returns "" if it has nothing certain to say.

A hint is not masked again. It may quote the log, and the names of services, hosts and variables,
but never a variable's value.
"""
