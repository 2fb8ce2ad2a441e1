"""The live table that a terminal gets during a deploy."""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import dataclass

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.segment import Segment, Segments
from rich.table import Column, Table
from rich.text import Text

from readyup.cli.output.render import Plain, progress_text
from readyup.supervisor.events import (
    Event,
    Failure,
    Output,
    Progress,
    ReplicaChanged,
    Teardown,
    Verdict,
)
from readyup.supervisor.util.durations import format_duration

_COLOURS = {"ready": "green", "completed": "green", "failed": "bold red", "stopped": "red"}
_BAR = 20
_STATE_WIDTH, _TIME_WIDTH, _GAPS = 9, 6, 6


@dataclass
class _Row:
    event: ReplicaChanged
    heard: float

    @property
    def age(self) -> str:
        if self.event.age is None:
            return ""
        ticking = self.event.state in ("starting", "unready", "unknown")
        return format_duration(self.event.age + (time.monotonic() - self.heard) * ticking)


class LiveTable(Plain):
    """Draws until the outcome is known, prints the table once more, and goes on in plain lines."""

    def __init__(self, *, verbose: bool) -> None:
        super().__init__(verbose=verbose)
        self.tail = True
        self._console = Console(stderr=True, highlight=False)
        self._rows: dict[str, _Row] = {}
        self._images: dict[str, Progress] = {}
        self._said: dict[str, str] = {}
        self._live: Live | None = Live(
            console=self._console,
            get_renderable=self._draw,
            refresh_per_second=8,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._live.start()

    def close(self) -> None:
        super().close()
        self._freeze()

    def _show(self, event: Event) -> None:
        if isinstance(event, Failure | Teardown | Verdict):
            self._freeze()
        if isinstance(event, Output):
            self._said[event.replica] = next(
                (line[:500] for line in reversed(event.lines) if line.strip()),
                self._said.get(event.replica, ""),
            )
            if not self.verbose:
                return
        elif isinstance(event, ReplicaChanged) and self._live:
            if event.detail == "removed":
                self._rows.pop(event.replica, None)
            else:
                self._rows[event.replica] = _Row(event, time.monotonic())
            return
        elif isinstance(event, Progress) and not event.finished:
            self._images[event.subject] = event
            if not event.output:
                return
        elif isinstance(event, Progress):
            self._images.pop(event.subject, None)
        super()._show(event)

    def _print(self, lines: list[str]) -> None:
        if self._live is None:
            return super()._print(lines)
        text = "".join(f"{line}\n" for line in lines)
        return self._console.print(Segments([Segment(text)]), crop=False, end="")

    def _freeze(self) -> None:
        live, self._live = self._live, None
        if live:
            with suppress(OSError):
                live.stop()
                if self._rows:
                    self._console.print(self._table(list(self._rows.values()), final=True))

    def _draw(self) -> RenderableType:
        images = [_image_line(event) for event in list(self._images.values())]
        rows = list(self._rows.values())
        room = max(self._console.height - len(images) - 3, 1)
        if len(rows) <= room:
            return Group(*images, self._table(rows, final=False)) if rows else Group(*images)
        # What is still under way matters most.
        rows.sort(
            key=lambda row: (row.event.state in ("ready", "completed"), row.event.age is None)
        )
        ready = sum(row.event.state in ("ready", "completed") for row in rows)
        more = Text(f"and {len(rows) - room} more; {ready} of {len(rows)} are ready", "dim")
        return Group(*images, self._table(rows[:room], final=False), more)

    def _table(self, rows: list[_Row], *, final: bool) -> Table:
        width = self._console.width
        names = min(max(len(row.event.replica) for row in rows), max(width // 2 - 4, 8))
        rest = max(width - names - _STATE_WIDTH - _TIME_WIDTH - _GAPS, 1)
        widths = {"REPLICA": names, "STATE": _STATE_WIDTH, "TIME": _TIME_WIDTH}
        widths["PROBE" if final else "LAST LINE"] = rest
        columns = (Column(name, width=it, no_wrap=True) for name, it in widths.items())
        table = Table(*columns, box=None, pad_edge=False, header_style="dim")
        for row in sorted(rows, key=lambda row: (row.event.service, row.event.slot)):
            event = row.event
            name = (
                event.replica if len(event.replica) <= names else "…" + event.replica[1 - names :]
            )
            last = event.probe if final else self._said.get(event.replica) or event.detail
            state = Text(event.state, _COLOURS.get(event.state, "yellow"))
            # Text objects, so that nothing a container prints is taken for markup.
            table.add_row(Text(name), state, row.age, Text(last.expandtabs(2).strip(), "dim"))
        return table


def _image_line(event: Progress) -> Text:
    filled = event.done * _BAR // event.total if event.total else 0
    bar = f"{'━' * filled}{'─' * (_BAR - filled)} " if event.total else ""
    return Text(f"{event.subject}: {bar}{progress_text(event)}", no_wrap=True, overflow="ellipsis")
