"""Plain values that describe a project: its desired, observed and recorded state."""
