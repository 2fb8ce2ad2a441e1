"""The ledger and the lock, replicated across the hosts."""
