"""Picks the error in a log that explains a failure, and states it in one line.

The last error is the cause, unless it only follows from an earlier one. A server that reports a
dead worker, an error during the shutdown, and a loop that gives up all follow from an earlier one.
"""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from readyup.supervisor.failures.chains import describe_chain, location_of, match_rule
from readyup.supervisor.failures.context import MAX_LINES
from readyup.supervisor.failures.log_errors.lines import parse_lines, shortened
from readyup.supervisor.failures.log_errors.model import Level, Line, Location, LoggedError, Raised
from readyup.supervisor.failures.log_errors.readers import find_errors
from readyup.supervisor.failures.rules import noise
from readyup.supervisor.failures.rules.model import RuleMatch

_MAX_CANDIDATES = 16
# A program that has printed more new lines than this since an error has survived it.
_MAX_PROGRESS = 24
# An error is followed by at most this many new lines if the program ended or got stuck because of
# it. Two errors that are no further apart may be related.
_NEAR = 2
_MAX_TEXT_LENGTH = 560
_MIN_OTHER_LENGTH, _MAX_OTHER_LENGTH = 60, 400
_DIGITS = re.compile(r"\d+")


@dataclass(frozen=True)
class RootCause:
    """The error that best explains a failure."""

    text: str
    match: RuleMatch | None
    location: Location | None
    # The index of its first line in the log, and its lines.
    start: int
    lines: Sequence[str]
    has_trace: bool
    # Whether the program itself called it an error, with a level or a stack trace.
    is_declared: bool
    # Whether nothing suggests that the program continued after it.
    is_final: bool
    # Whether it was printed more than once, as by a retry loop.
    is_repeated: bool
    # Whether it has more than one exception.
    is_chain: bool
    # Whether the program has printed nothing new since, or has called it fatal.
    is_last: bool

    @property
    def is_crash(self) -> bool:
        """Whether a program that still runs is stuck on it, and has not just logged a message."""
        is_loop = self.is_repeated and (self.is_declared or self.match is not None)
        return self.is_final and (self.has_trace or is_loop)


@dataclass
class _Candidate:
    """An error, and what the program printed after it."""

    error: LoggedError
    # How many new lines follow it that are neither errors nor about waiting or stopping.
    progress: int
    # How many lines about a shutdown follow it.
    shutdowns: int
    # Where it was first printed.
    first_start: int
    # The line before its stack trace.
    heading: str
    # The line after it, unless that is an error too.
    following: str
    # Whether its stack trace is directly below a warning, which may have caught it.
    follows_warning: bool

    @cached_property
    def match(self) -> RuleMatch | None:
        return match_rule(self.error.chain)

    @cached_property
    def text(self) -> str:
        return describe_chain(self.error.chain)

    @property
    def is_repeated(self) -> bool:
        return self.first_start < self.error.start

    @property
    def is_declared(self) -> bool:
        return self.error.has_trace or self.error.level >= Level.ERROR

    @property
    def is_warning(self) -> bool:
        """Whether the program has said, by the level or in words, that it continues."""
        if self.error.level in (Level.INFO, Level.WARNING):
            return True
        if self.error.level is Level.FATAL or self.heading.startswith("Exception ignored"):
            return False
        outermost = self.error.chain[-1].text.partition("Error")[0][:120]
        return bool(noise.SURVIVED.search(f"{self.heading} {outermost} {self.following}"))

    @property
    def may_follow(self) -> bool:
        return bool(noise.MAY_FOLLOW.search(self.error.text[:600]))

    @property
    def is_cleanup(self) -> bool:
        return bool(noise.CLEANUP.search(f"{self.heading} {self.error.chain[-1].text[:200]}"))


def find_root_cause(log: Sequence[str], *, has_exited: bool = False) -> RootCause | None:
    """Return the cause in a masked log, or None if the log has no recent error."""
    offset = max(len(log) - MAX_LINES, 0)
    lines = parse_lines(log[offset:])
    while lines and not lines[-1].text:
        lines.pop()
    recent = _recent_candidates(lines, has_exited) if lines else []
    candidates = _without_cleanup(recent)
    if not candidates:
        return None
    cause, other = _choose(candidates)
    error, last, match = cause.error, recent[0], _match(cause, other)
    if other is None and last not in candidates and last.error.has_trace and not last.is_cleanup:
        # Only the lines before it suggest that it belongs to the shutdown.
        other = last
        match = match._replace(is_certain=False) if match and not last.may_follow else match
    progress = min(it.progress for it in (cause, other) if it)
    return RootCause(
        _describe(cause, other),
        match,
        location_of(error.chain) or (location_of(other.error.chain) if other else None),
        offset + error.start,
        log[offset + error.start : offset + error.end],
        error.has_trace,
        is_declared=cause.is_declared or bool(other and other.is_declared),
        is_final=progress <= _allowed_progress(cause, other, lines, has_exited),
        is_repeated=cause.is_repeated,
        is_chain=len(error.chain) > 1,
        is_last=progress == 0 or error.level is Level.FATAL,
    )


def _allowed_progress(
    cause: _Candidate, other: _Candidate | None, lines: Sequence[Line], has_exited: bool
) -> float:
    """Return how many new lines may follow the error, if the program has not got past it."""
    error = cause.error
    if error.level is Level.FATAL or (not has_exited and noise.THREAD_ENDED.match(cause.heading)):
        return math.inf
    if has_exited:
        # A program that has logged an error, and then exits with other words, may have survived it.
        is_logged = not error.has_trace or lines[error.start].is_record
        is_caught = is_logged or cause.is_warning or cause.follows_warning
        return 0 if is_caught and lines[-1].level is Level.NONE else _NEAR
    is_retry = not error.has_trace and "retry" in cause.text.lower()
    return 0 if cause.follows_warning or ((cause.is_warning or is_retry) and not other) else _NEAR


def _describe(cause: _Candidate, other: _Candidate | None) -> str:
    room = min(_MAX_TEXT_LENGTH - len(cause.text), _MAX_OTHER_LENGTH)
    if (
        not other
        or other.text in cause.text
        or cause.text in other.text
        or room < _MIN_OTHER_LENGTH
    ):
        return cause.text
    order = "after that" if other.error.start > cause.error.start else "before that"
    return f"{cause.text.rstrip('.')}; {order}: {shortened(other.text, room)}"


def _match(cause: _Candidate, other: _Candidate | None) -> RuleMatch | None:
    """Return the cause's rule. It is uncertain if the other error may have a cause of its own."""
    if not (cause.match and other) or cause.is_repeated:
        return cause.match
    differs = cause.is_warning and other.match and other.match.rule.kind != cause.match.rule.kind
    is_doubtful = differs or noise.NO_VALUE.search(other.text)
    return cause.match._replace(is_certain=False) if is_doubtful else cause.match


def _recent_candidates(lines: Sequence[Line], has_exited: bool) -> list[_Candidate]:
    """Return the distinct errors since the program last made progress, the latest first."""
    errors = find_errors(lines)
    if lines[-1].level is Level.NONE and not (errors and errors[-1].end == len(lines)):
        # The last line may be an error although it has none of the usual words.
        last = (Raised(lines[-1].text.strip()),)
        if match_rule(last):
            errors.append(LoggedError(last, len(lines) - 1, len(lines), Level.NONE))
    shapes = [_shape(line) for line in lines]
    first_seen = {shape: index for index, shape in reversed([*enumerate(shapes)])}
    found: dict[str, _Candidate] = {}
    progress, shutdowns, position = 0, 0, len(lines)
    for error, heading in _with_headings(errors, lines):
        between = range(error.end, position)
        own_lines = (it for it in between if lines[it].is_record or lines[it].text[:1].strip())
        printed = Counter(shapes[it] for it in own_lines)
        for shape, times in printed.items():
            if noise.SHUTDOWN.search(shape):
                shutdowns += 1
            elif first_seen[shape] in between and not noise.NO_PROGRESS.search(shape):
                # A program that still runs may repeat a line for ever, as in a heartbeat.
                progress += 1 + (_NEAR if has_exited and times > _MAX_PROGRESS else 0)
        position = error.start
        is_lasting = error.level is Level.FATAL or noise.THREAD_ENDED.match(heading)
        if progress > _MAX_PROGRESS and not is_lasting:
            continue
        key = _DIGITS.sub("", error.text[:300])
        if key in found:
            found[key].first_start = error.start
        elif chain := tuple(
            it for it in error.chain if not noise.CONSEQUENCE.search(it.text[:200])
        ):
            own = error._replace(chain=chain)
            is_warned = bool(heading) and lines[error.start - 1].level is Level.WARNING
            following = lines[error.end].text[:120] if between else ""
            found[key] = _Candidate(
                own, progress, shutdowns, error.start, heading, following, is_warned
            )
            if len(found) == _MAX_CANDIDATES:
                break
        else:
            shutdowns += bool(noise.SHUTDOWN.search(key.lower()))
    return list(found.values())


def _shape(line: Line) -> str:
    """Return the text by which a line is recognized when it is printed again."""
    text = line.text
    if line.fields:
        text = str(line.fields.get("msg") or line.fields.get("message") or text)
    return _DIGITS.sub("", text[:160].strip().lower())


def _with_headings(
    errors: Sequence[LoggedError], lines: Sequence[Line]
) -> Iterator[tuple[LoggedError, str]]:
    """Yield the errors from the latest, each with the line above its stack trace.

    An error message directly above a stack trace is that of the code which caught the exception.
    """
    remaining = [it for it in errors if it.chain or it.level is not Level.INFO]
    while remaining:
        error = remaining.pop()
        is_bare_trace = error.has_trace and error.start > 0 and not lines[error.start].is_record
        heading = lines[error.start - 1].text[:200] if is_bare_trace else ""
        above = remaining[-1] if remaining and remaining[-1].end == error.start else None
        if is_bare_trace and above and above.level >= Level.ERROR and not above.has_trace:
            caught = (
                it._replace(is_implicit=True, is_message=True) for it in remaining.pop().chain
            )
            error = error._replace(chain=(*error.chain, *caught), start=above.start)
        yield error, heading


def _without_cleanup(candidates: Sequence[_Candidate]) -> list[_Candidate]:
    """Leave out the errors that occurred while the program shut down after an earlier one."""

    def follows_failure(later: _Candidate, earlier: _Candidate) -> bool:
        is_failure = not earlier.is_warning and (earlier.is_declared or earlier.match)
        is_near = earlier.progress - later.progress <= (_NEAR + 1 if later.is_cleanup else 1)
        in_shutdown = later.is_cleanup or earlier.shutdowns > later.shutdowns
        return bool(
            in_shutdown and is_near and later.first_start > earlier.first_start and is_failure
        )

    return [
        later
        for index, later in enumerate(candidates)
        if not any(follows_failure(later, earlier) for earlier in candidates[index + 1 :])
    ]


def _choose(candidates: Sequence[_Candidate]) -> tuple[_Candidate, _Candidate | None]:
    """Return the cause, and another error that may add to it."""
    failures = (it for it in candidates if not it.is_warning or (it.is_repeated and it.match))
    last = next(failures, None)
    is_old = last is not None and last.progress - candidates[0].progress > _NEAR
    if last is None or (is_old and last.error.level < Level.FATAL):
        last = next((it for it in candidates[:3] if it.match), candidates[0])
    earlier = [
        it
        for it in candidates
        if it.error.start < last.error.start and it.progress - last.progress <= _NEAR
    ]
    if last.match and last.match.rule.is_specific:
        return last, None
    is_consequence = not last.is_declared or last.may_follow
    for it in sorted(earlier, key=lambda it: not it.match and it.may_follow):
        explains = it.match or (it.is_declared and not last.error.has_trace)
        is_related = it.is_repeated or (is_consequence and (last.is_declared or not it.is_warning))
        if it.is_warning and not it.is_repeated and noise.NO_VALUE.search(last.error.text[:600]):
            continue
        if explains and is_related:
            return it, last
    if last.error.has_trace:
        # A program often prints the details, and then raises an error that has none.
        before = next((it for it in earlier[:1] if not it.is_warning), None)
        is_details = before and before.progress == last.progress and not before.error.has_trace
        return last, before if is_consequence or is_details else None
    # Of several messages in a row, the first is usually the most precise.
    in_a_row = [it for it in earlier if it.progress == last.progress and not it.is_warning]
    if not in_a_row:
        # PostgreSQL, for one, logs the details at a lower level.
        return last, next((it for it in earlier[:1] if it.error.level is Level.INFO), None)
    first = next((it for it in in_a_row if it.match and not it.error.has_trace), in_a_row[-1])
    return (last, first) if first.error.has_trace else (first, last)
