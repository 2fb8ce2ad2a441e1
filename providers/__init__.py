"""The backends that a project can run on: local Docker, SSH hosts, EC2 and Kubernetes."""
