"""Stores the ledger in Secrets, and implements locks with Leases."""
