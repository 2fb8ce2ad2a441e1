"""What a deploying command asks the transaction for, and how its outcome is described."""
