"""A project's stored state: the ledger, its storage and its lock."""
