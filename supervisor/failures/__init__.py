"""Collects the evidence of a failure, names its cause and picks the log lines to quote."""
