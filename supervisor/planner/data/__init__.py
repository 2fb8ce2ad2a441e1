"""Protects users' data from an outdated ledger, a changed mount and a second server."""
