"""Draws a timeline as lines of text that fit a terminal."""

from __future__ import annotations

import locale
from collections.abc import Sequence
from typing import NamedTuple, TextIO

from readyup.cli.output.timeline import Span, Timeline
from readyup.supervisor.model.proxies import display_name
from readyup.supervisor.util.durations import format_duration
from readyup.supervisor.util.text import one_line

MAX_ROWS = 12
_MAX_WIDTH, _MIN_WIDTH = 100, 40
_TIME_WIDTH = 6


class Symbols(NamedTuple):
    """The characters that a timeline is drawn with."""

    waiting: str
    starting: str
    working: str
    arrow: str
    ellipsis: str


UNICODE, ASCII = Symbols("·", "░", "█", "→", "…"), Symbols(".", "-", "#", "->", "~")


def symbols_for(stream: TextIO) -> Symbols:
    # In the C locale Python still writes UTF-8, which the terminal may not show.
    encodings = (stream.encoding, locale.getencoding())
    return UNICODE if all(it.lower().replace("-", "") == "utf8" for it in encodings) else ASCII


def draw(timeline: Timeline, width: int, rows: int, symbols: Symbols) -> list[str]:
    """Return at most `rows` bars, and up to three further lines. Nothing if it does not fit."""
    width, rows = min(width, _MAX_WIDTH), min(rows, MAX_ROWS)
    if width < _MIN_WIDTH or rows < 3:
        return []
    chain = {(it.kind, it.name) for it in timeline.chain}
    shown = _most_telling(timeline, rows)
    labels = [_label(it) for it in shown]
    label_width = min(max(map(len, ["TIMELINE", *labels])), width // 3)
    outcome_width = max(len(it.outcome) + 1 if it.outcome else 0 for it in shown)
    bar_width = max(width - label_width - _TIME_WIDTH - outcome_width - 6, 4)
    legend = f"{symbols.waiting} wait  {symbols.starting} start  {symbols.working} until ready"
    legend = legend if len(legend) <= bar_width else ""
    total = format_duration(timeline.total)
    lines = [f"{'TIMELINE':{label_width + 2}}  {legend:{bar_width}} {total:>{_TIME_WIDTH}}"]
    for span, label in zip(shown, labels, strict=True):
        mark = "*" if len(chain) > 1 and (span.kind, span.name) in chain else " "
        name = _shortened(label, label_width, symbols)
        bar, seconds = _bar(span, timeline.total, bar_width, symbols), format_duration(span.seconds)
        line = f"{mark} {name:{label_width}}  {bar} {seconds:>{_TIME_WIDTH}} {span.outcome}"
        lines.append(line.rstrip())
    if hidden := [it.seconds for it in timeline.spans if it not in shown]:
        lines.append(f"  and {len(hidden)} more, of up to {format_duration(max(hidden))} each")
    if len(timeline.chain) > 1:
        lines.append(_chain_line(timeline.chain, width - 1, symbols))
    return lines


def _most_telling(timeline: Timeline, rows: int) -> list[Span]:
    """Keep what failed, then what held the deploy up for a noticeable time, then the longest."""
    chain = {(it.kind, it.name) for it in timeline.chain}

    def rank(span: Span) -> tuple[bool, bool, float]:
        is_in_series = (span.kind, span.name) in chain or span.kind in (
            "prepare",
            "canary",
            "cleanup",
        )
        is_last_image = span.kind == "image" and span.end == last_image
        return span.outcome == "failed", is_in_series or is_last_image, span.seconds

    last_image = max((it.end for it in timeline.spans if it.kind == "image"), default=0)
    kept = sorted(timeline.spans, key=rank, reverse=True)[:rows]
    return [it for it in timeline.spans if it in kept]


def _label(span: Span) -> str:
    # A character outside ASCII may take two columns, or more as an escape.
    name = one_line(display_name(span.name)).encode("ascii", "replace").decode()
    return name if span.kind in ("service", "image") else f"{span.kind} {name}".strip()


def _shortened(text: str, width: int, symbols: Symbols) -> str:
    """Cut the middle out, since names often share their start or their end."""
    if len(text) <= width:
        return text
    head = (width - 1) // 2
    return text[:head] + symbols.ellipsis + text[head + 1 - width :]


def _bar(span: Span, total: float, width: int, symbols: Symbols) -> str:
    times = (span.begin, span.freed, span.running, span.end)
    begin, freed, running, end = (min(round(it * width / (total or 1)), width) for it in times)
    # Even the shortest span gets a cell.
    running = min(running, width - 1)
    begin, freed, end = min(begin, running), min(freed, running), max(end, running + 1)
    parts = symbols.waiting * (freed - begin), symbols.starting * (running - freed)
    return (" " * begin + "".join(parts) + symbols.working * (end - running)).ljust(width)


def _chain_line(chain: Sequence[Span], width: int, symbols: Symbols) -> str:
    """Name the chain. One that is too long loses letters, and then its quickest links."""
    kept = list(chain)
    while True:
        for name_width in (width, 24, 16, 12):
            parts = []
            for span in chain:
                if span in kept:
                    name = _shortened(display_name(span.name), name_width, symbols)
                    parts.append(f"{name} {format_duration(span.seconds)}")
                elif parts[-1:] != [symbols.ellipsis]:
                    parts.append(symbols.ellipsis)
            line = f"* Held up by {f' {symbols.arrow} '.join(parts)}"
            if len(line) <= width:
                return line
        if len(kept) == 1:
            return line[:width]
        kept.remove(min(kept, key=lambda it: it.seconds))
