"""Runs a project on hosts that need only sshd and Docker."""
