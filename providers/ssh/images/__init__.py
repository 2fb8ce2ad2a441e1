"""Sends images to the hosts that need them."""
