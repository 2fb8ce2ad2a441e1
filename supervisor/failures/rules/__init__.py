"""The rules of the diagnosis, as data.

- `log.py` has the errors that programs print.
- `container.py` has what the engine and the probes report.
- `noise.py` has the lines that only follow from an earlier error.

A rule's code appears in the JSON, so it never changes. docs/reference/failures.md lists the codes.
"""
