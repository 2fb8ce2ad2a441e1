"""Pure functions that compute the next actions from the desired and the observed state.

Nothing here does I/O or logs. Time and randomness are passed in as arguments.
"""
