"""Deploys to a Kubernetes cluster, which schedules and restarts the pods itself."""
