"""Requests to the EC2 and Parameter Store APIs."""
