"""Limits the output that a probe's result keeps, without leaving part of a secret in it."""

from __future__ import annotations

from readyup.supervisor.util.masking import mask_known_secrets

MAX_OUTPUT_LENGTH = 8192
_OMITTED = "\n…\n"


def bounded(output: str) -> str:
    """Return the beginning and the end of a long output, with its secrets masked first."""
    if len(output) <= MAX_OUTPUT_LENGTH:
        return output
    masked = mask_known_secrets(output)
    half = (MAX_OUTPUT_LENGTH - len(_OMITTED)) // 2
    return masked if len(masked) <= MAX_OUTPUT_LENGTH else masked[:half] + _OMITTED + masked[-half:]
