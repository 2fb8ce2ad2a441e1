"""Isolated deployments: private copies of a project for tests, removed when the test ends."""
