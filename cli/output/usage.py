"""Shows what containers use: the table of `stats`, and the columns of `status --watch`."""

from __future__ import annotations

import shutil
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from readyup.supervisor.errors import ReadyupError
from readyup.supervisor.util.log import get_logger
from readyup.supervisor.util.text import one_line
from readyup.supervisor.util.workers import Workers

if TYPE_CHECKING:
    from readyup.supervisor.backend.usage import Usage
    from readyup.supervisor.operations.stats import Stats

log = get_logger(__name__)

_MIN_WIDTH = 14
_PAUSE, _PAUSE_AFTER_ERROR = 1.0, 15.0
_BINARY, _DECIMAL = ("B", "KiB", "MiB", "GiB", "TiB"), ("B", "kB", "MB", "GB", "TB")


def size(number: float | None, *, binary: bool = False) -> str:
    """Return a size with three digits. As in `docker stats`, only memory has binary units."""
    if number is None:
        return "-"
    step, units = (1024, _BINARY) if binary else (1000, _DECIMAL)
    for unit in units:
        if number < 999.5:
            return f"{round(number, 2):.3g}{unit}"
        number /= step
    return f"{number * step:.0f}{units[-1]}"


def _cpu(usage: Usage | None) -> str:
    return f"{usage.cpu_percent:.1f}%" if usage else "-"


def _memory(usage: Usage | None) -> str:
    return size(usage.memory, binary=True) if usage else "-"


def stats(found: Stats) -> Iterator[str]:
    rows = [["NAME", "CPU", "MEMORY/LIMIT", "NET IN/OUT", "BLOCK R/W", "PIDS"]]
    for container in found.containers:
        row = [container.name, *["-"] * 5]
        if it := container.usage:
            row[1:3] = _cpu(it), f"{_memory(it)}/{size(it.memory_limit, binary=True)}"
            row[3] = _pair(it.network_received, it.network_sent)
            row[4:] = _pair(it.block_read, it.block_written), str(it.pids or "-")
        rows.append(row)
    if found.containers:
        yield from fitted(found.project, rows, terminal_width())
    else:
        yield f"{found.project} has no matching running container."
    yield from found.notes


def _pair(first: int | None, second: int | None) -> str:
    return "-" if first is None else f"{size(first)}/{size(second)}"


def terminal_width() -> int | None:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


def fitted(project: str, rows: Sequence[Sequence[str]], width: int | None) -> list[str]:
    """Lay out a table whose first column has containers' names, within `width` if possible.

    The names first lose the project's, and then their middle. Their end tells replicas apart.
    """
    columns = [[one_line(cell) for cell in column] for column in zip(*rows, strict=True)]

    def excess() -> int:
        needed = sum(max(map(len, column)) + 2 for column in columns) - 2
        return needed - width if width else 0

    if excess() > 0:
        columns[0] = [name.removeprefix(f"{project}-") for name in columns[0]]
    while excess() > 0:
        widths = [max(map(len, column)) for column in columns]
        if (widest := max(widths)) <= _MIN_WIDTH:
            break
        index = widths.index(widest)
        columns[index] = [_shortened(cell, widest - 1) for cell in columns[index]]
    widths = [max(map(len, column)) for column in columns]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in zip(*columns, strict=True)]


def _shortened(text: str, width: int) -> str:
    if len(text) <= width:
        return text
    start, end = (width - 1) // 2, width // 2
    return f"{text[:start]}…{text[-end:]}"


class UsageColumns:
    """The CPU and memory columns of `status --watch`.

    A measurement takes seconds, so it runs in the background, and a table shows the latest.
    """

    def __init__(self, measure: Callable[[], Stats], cancel: threading.Event) -> None:
        self._latest: dict[str, Usage | None] = {}
        self._problem = ""
        # Not joined: the command ends without waiting for the last measurement.
        Workers("usage").spawn("", self._repeat, measure, cancel)

    def _repeat(self, measure: Callable[[], Stats], cancel: threading.Event) -> None:
        while not cancel.wait(_PAUSE_AFTER_ERROR if self._problem else 0):
            try:
                found = {it.name: it.usage for it in measure().containers}
                self._latest, self._problem = found, ""
            except ReadyupError as error:
                log.debug("cannot measure the containers: %s", error)
                self._latest, self._problem = {}, one_line(str(error))
            cancel.wait(_PAUSE)

    def table(self, project: str, rows: Sequence[Sequence[object]]) -> Iterator[str]:
        """Yield the table of replicas, with the columns added after the name, state and age."""
        cells = [[str(cell) for cell in row] for row in rows]
        if not self._problem:
            cells[0][3:3] = "CPU", "MEMORY"
            for row in cells[1:]:
                usage = self._latest.get(row[0])
                row[3:3] = _cpu(usage), _memory(usage)
        yield from fitted(project, cells, terminal_width())
        yield from filter(None, [self._problem])
