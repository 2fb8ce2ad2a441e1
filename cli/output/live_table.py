"""The live table of replicas that is shown in a terminal during a deploy."""

from __future__ import annotations

import sys
import time
from dataclasses import dataclass

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.segment import Segment, Segments
from rich.table import Column, Table
from rich.text import Text

from readyup.cli.output.render import (
    PlainRenderer,
    canary_start_line,
    has_color,
    name_and_probe,
    progress_text,
)
from readyup.cli.output.timeline import Timeline, timeline_of
from readyup.cli.output.timeline_view import draw, symbols_for
from readyup.supervisor.events import (
    CanaryChanged,
    Event,
    Failure,
    Output,
    Progress,
    ReplicaChanged,
    Teardown,
    Verdict,
)
from readyup.supervisor.util.durations import format_duration
from readyup.supervisor.util.log import ignoring

_COLOURS = {"ready": "green", "completed": "green", "failed": "bold red", "stopped": "red"}
_BAR_WIDTH = 20
_MAX_RECORDED = 100_000
_STATE_WIDTH, _TIME_WIDTH, _GAPS = 9, 6, 6


@dataclass
class _Row:
    """A replica's latest event, and when it arrived."""

    event: ReplicaChanged
    received: float

    @property
    def age(self) -> str:
        if self.event.age is None:
            return ""
        ticking = self.event.state in ("starting", "unready", "unknown")
        elapsed = time.monotonic() - self.received if ticking else 0
        return format_duration(self.event.age + elapsed)


class LiveTable(PlainRenderer):
    """Renders a deploy as a table that updates in place.

    Once the outcome is known, it prints the final table and continues with plain lines.
    """

    def __init__(self, *, verbose: bool, timeline: bool = False) -> None:
        super().__init__(verbose=verbose)
        self.tail = True
        self._console = Console(stderr=True, highlight=False, no_color=not has_color(sys.stderr))
        self._symbols, self._began = symbols_for(sys.stderr), time.monotonic()
        # The events for the timeline, with their times. None once there is to be no timeline.
        self._recorded: list[tuple[float, Event]] | None = [] if timeline else None
        self._rows: dict[str, _Row] = {}
        self._images: dict[str, Progress] = {}
        self._canaries: dict[tuple[str, str], CanaryChanged] = {}
        self._last_lines: dict[str, str] = {}
        self._live: Live | None = Live(
            console=self._console,
            get_renderable=self._draw,
            refresh_per_second=8,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )

    def close(self) -> None:
        super().close()
        self._stop_live_display()

    def show(self, event: Event) -> None:
        # No sooner, because it would draw over the prompt of a tool that fetches a secret.
        if self._live and isinstance(event, Progress | ReplicaChanged | CanaryChanged):
            self._live.start()
        if isinstance(event, Failure | Teardown | Verdict):
            self._stop_live_display()
        self._update_timeline(event)
        if isinstance(event, Output):
            self._last_lines[event.replica] = next(
                (line[:500] for line in reversed(event.lines) if line.strip()),
                self._last_lines.get(event.replica, ""),
            )
            if not self.verbose:
                return
        elif isinstance(event, ReplicaChanged) and self._live:
            if event.detail == "removed":
                self._rows.pop(event.replica, None)
            else:
                self._rows[event.replica] = _Row(event, time.monotonic())
            return
        elif isinstance(event, CanaryChanged) and self._live and event.outcome == "running":
            if (event.service, event.unit) not in self._canaries:
                self.print_lines([canary_start_line(event)])
            self._canaries[event.service, event.unit] = event
            return
        elif isinstance(event, CanaryChanged):
            self._canaries.pop((event.service, event.unit), None)
        elif isinstance(event, Progress) and not event.finished:
            self._images[event.subject] = event
            if not event.output:
                return
        elif isinstance(event, Progress):
            self._images.pop(event.subject, None)
        super().show(event)

    def print_lines(self, lines: list[str]) -> None:
        if self._live is None:
            return super().print_lines(lines)
        text = "".join(f"{line}\n" for line in lines)
        return self._console.print(Segments([Segment(text)]), crop=False, end="")

    def _update_timeline(self, event: Event) -> None:
        """Record the event. The timeline comes before a failure, so that its cause stays last."""
        is_output = isinstance(event, Output) or (isinstance(event, Progress) and event.output)
        if self._recorded is None or is_output:
            return
        self._recorded.append((time.monotonic() - self._began, event))
        if isinstance(event, Failure | Verdict):
            timeline = timeline_of(self._recorded)
            if timeline and not _follows_a_cause(event, timeline):
                width, height = self._console.size
                self.print_lines(draw(timeline, width, height // 2 - 2, self._symbols))
            self._recorded = None
        elif len(self._recorded) > _MAX_RECORDED:
            self._recorded = None

    def _stop_live_display(self) -> None:
        live, self._live = self._live, None
        if live:
            with ignoring(OSError):
                live.stop()
                if self._rows:
                    self._console.print(self._table(list(self._rows.values()), final=True))

    def _draw(self) -> RenderableType:
        images = [_image_line(event) for event in list(self._images.values())]
        rows, canaries = list(self._rows.values()), list(self._canaries.values())
        width = self._console.width
        below: list[RenderableType] = ["", _canary_table(canaries, width)] if canaries else []
        room = max(self._console.height - len(images) - len(canaries) - len(below) - 3, 1)
        if len(rows) <= room:
            return Group(*images, *([self._table(rows, final=False)] if rows else []), *below)
        # Not all rows fit, so show the replicas that are not ready first.
        rows.sort(
            key=lambda row: (row.event.state in ("ready", "completed"), row.event.age is None)
        )
        ready = sum(row.event.state in ("ready", "completed") for row in rows)
        more = Text(f"and {len(rows) - room} more; {ready} of {len(rows)} are ready", "dim")
        return Group(*images, self._table(rows[:room], final=False), more, *below)

    def _table(self, rows: list[_Row], *, final: bool) -> Table:
        width = self._console.width
        longest = max(len(name_and_probe(row.event)[0]) for row in rows)
        name_width = min(longest, max(width // 2 - 4, 8))
        last_width = max(width - name_width - _STATE_WIDTH - _TIME_WIDTH - _GAPS, 1)
        widths = {"REPLICA": name_width, "STATE": _STATE_WIDTH, "TIME": _TIME_WIDTH}
        widths["PROBE" if final else "LAST LINE"] = last_width
        columns = (Column(name, width=it, no_wrap=True) for name, it in widths.items())
        table = Table(*columns, box=None, pad_edge=False, header_style="dim")
        for row in sorted(rows, key=lambda row: (row.event.service, row.event.slot)):
            event = row.event
            name, probe = name_and_probe(event)
            if len(name) > name_width:
                name = self._symbols.ellipsis + name[1 - name_width :]
            last = probe if final else self._last_lines.get(event.replica) or event.detail
            state = Text(event.state, _COLOURS.get(event.state, "yellow"))
            # Text objects keep Rich from reading a container's output as markup.
            table.add_row(Text(name), state, row.age, Text(last.expandtabs(2).strip(), "dim"))
        return table


def _follows_a_cause(event: Failure | Verdict, timeline: Timeline) -> bool:
    """Whether something has gone wrong and been explained already, as for an optional service."""
    has_failed = any(it.outcome == "failed" for it in timeline.spans)
    return isinstance(event, Verdict) and (has_failed or not event.ok)


def _canary_table(events: list[CanaryChanged], width: int) -> Table:
    titles = ("FINISHED", "NEW FAILED", "OLD FAILED", "OPEN", "TIME LEFT")
    rows = [
        (
            f"{it.new_finished}/{it.wanted} {it.unit}s",
            f"{it.new_failed} of {it.new_finished}",
            f"{it.old_failed} of {it.old_finished}",
            str(it.new_unfinished),
            format_duration(max(round(it.timeout - it.age), 0)),
        )
        for it in events
    ]
    # Only the service's name is cut to fit.
    taken = sum(max(map(len, cells)) + 2 for cells in zip(titles, *rows, strict=True))
    name = Column("CANARY", no_wrap=True, max_width=max(width - taken, 6))
    columns = (Column(title, no_wrap=True) for title in titles)
    table = Table(name, *columns, box=None, pad_edge=False, header_style="dim")
    for it, (finished, failed, *rest) in zip(events, rows, strict=True):
        table.add_row(
            Text(it.service), finished, Text(failed, "red" if it.new_failed else ""), *rest
        )
    return table


def _image_line(event: Progress) -> Text:
    filled = event.done * _BAR_WIDTH // event.total if event.total else 0
    bar = f"{'━' * filled}{'─' * (_BAR_WIDTH - filled)} " if event.total else ""
    return Text(f"{event.subject}: {bar}{progress_text(event)}", no_wrap=True, overflow="ellipsis")
