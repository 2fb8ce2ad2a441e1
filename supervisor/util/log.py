"""Debug logging through the standard library, with secrets masked.

Every module logs to a child of the logger `readyup`. The command's `--debug` prints those records,
and a program that uses the library configures `logging` as usual.
"""

from __future__ import annotations

import logging
import traceback
from types import TracebackType

from readyup.supervisor.util.masking import mask_known_secrets
from readyup.supervisor.util.text import clean, one_line

_LONGEST_MESSAGE = 2000


def get_logger(name: str) -> logging.Logger:
    """Return a module's logger. Its records are masked before any handler receives them.

    A module of another package, such as a provider, gets a child of the logger `readyup` too.
    """
    if name.partition(".")[0] != "readyup":
        name = f"readyup.{name}"
    logger = logging.getLogger(name)
    logger.addFilter(_mask_record)
    return logger


def _mask_record(record: logging.LogRecord) -> bool:
    text = one_line(mask_known_secrets(record.getMessage()), _LONGEST_MESSAGE)
    if record.exc_info:
        trace = mask_known_secrets("".join(traceback.format_exception(*record.exc_info)))
        # Indented, so that text from a container cannot look like another record.
        text += "".join(f"\n    {clean(line)}" for line in trace.splitlines())
    record.msg, record.args, record.exc_info = text, (), None
    return True


class ignoring:
    """Context manager like `contextlib.suppress`, which also logs each error that it ignores."""

    def __init__(self, *kinds: type[BaseException]) -> None:
        self._kinds = kinds

    def __enter__(self) -> None:
        return None

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> bool:
        if trace is None or not isinstance(error, self._kinds):
            return False
        frame = trace.tb_frame
        get_logger(frame.f_globals["__name__"]).debug(
            "ignored in %s, line %d: %s: %s",
            frame.f_code.co_name,
            trace.tb_lineno,
            type(error).__name__,
            error,
        )
        return True
