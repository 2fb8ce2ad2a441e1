"""Launches, finds and terminates EC2 instances. The SSH provider runs the containers on them."""
