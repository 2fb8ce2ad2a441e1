"""Limits the output that a probe's result keeps, without leaving part of a secret in it."""

from __future__ import annotations

from readyup.supervisor.util.masking import mask_known_secrets

MAX_OUTPUT_LENGTH = 8192
_OMITTED = "\n…\n"
# Text that was cut before it could be masked loses this much more. Longer secrets are rare, except
# for keys with several lines, and each of those lines is masked by itself.
_CUT_MARGIN = 1024


def bounded(output: str) -> str:
    """Return the beginning and the end of a long output, with its secrets masked first."""
    if len(output) <= MAX_OUTPUT_LENGTH:
        return output
    masked = mask_known_secrets(output)
    half = (MAX_OUTPUT_LENGTH - len(_OMITTED)) // 2
    return masked if len(masked) <= MAX_OUTPUT_LENGTH else masked[:half] + _OMITTED + masked[-half:]


def without_cut_end(output: str) -> str:
    """Return output whose end was cut off, without the part that may hold half a secret."""
    masked = mask_known_secrets(output)
    # A line that is complete has been masked completely.
    return masked[: max(masked.rfind("\n") + 1, len(masked) - _CUT_MARGIN)] + "…"
