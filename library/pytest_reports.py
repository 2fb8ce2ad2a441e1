"""Adds containers' logs to the report of a failed test."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import pytest

from readyup.supervisor.errors import DeployError, ReadyupError

if TYPE_CHECKING:
    from readyup.app import App

# By an error's id: the error, so that no other gets that id, and the test whose report quotes it.
_QUOTED_IN: pytest.StashKey[dict[int, tuple[DeployError, str]]] = pytest.StashKey()
_MAX_CHAINED_ERRORS = 100
_FAILED_TITLE = "readyup: logs of the failed containers"


def deploy_errors(error: BaseException | None) -> list[DeployError]:
    """Return the failed deploys among an error, its causes and the members of its groups."""
    seen: dict[int, BaseException] = {}
    waiting = [error]
    while waiting and len(seen) < _MAX_CHAINED_ERRORS:
        if (it := waiting.pop(0)) is not None and id(it) not in seen:
            seen[id(it)] = it
            members = it.exceptions if isinstance(it, BaseExceptionGroup) else ()
            waiting += [it.__cause__, it.__context__, *members]
    return [it for it in seen.values() if isinstance(it, DeployError) and it.failures]


@contextmanager
def without_logs(errors: list[DeployError]) -> Iterator[None]:
    """During the block, the errors' messages do not quote logs.

    pytest repeats a message in the summary, in JUnit XML and for each test that shares a fixture.
    """
    messages = [error.args for error in errors]
    for error in errors:
        left = [] if error.teardown.complete else [error.teardown.summary]
        error.args = ("\n".join([error.verdict.summary, *left]),)
    try:
        yield
    finally:
        for error, message in zip(errors, messages, strict=True):
            error.args = message


def add_logs(
    item: pytest.Item, report: pytest.TestReport, errors: list[DeployError], apps: Iterable[App]
) -> None:
    """Add the logs of the failed deploys, of `apps`, and of any app that a fixture has returned."""
    for error in errors:
        if text := _quote_once(item, report, error):
            _add_section(report, _FAILED_TITLE, text)
    quoted = {failure.replica for error in errors for failure in error.failures}
    for app in dict.fromkeys([*_apps_among_arguments(item), *apps]):
        try:
            text = "" if app.closed else app.report(without=quoted)
        except ReadyupError as read_error:
            text = f"The logs cannot be read: {read_error}"
        if text:
            _add_section(report, f"readyup: logs of {app.name}", text)


def _quote_once(item: pytest.Item, report: pytest.TestReport, error: DeployError) -> str:
    quoted_in = item.config.stash.setdefault(_QUOTED_IN, {})
    if id(error) in quoted_in:
        return f"See the report of {quoted_in[id(error)][1]}."
    quoted_in[id(error)] = error, item.nodeid
    # A test may have put the error's text into a message of its own.
    written = str(report.longrepr)
    quotes = (failure.quoted() for failure in error.failures)
    return "\n".join("\n".join(it) for it in quotes if it and it[0] not in written)


def _apps_among_arguments(item: pytest.Item) -> list[App]:
    if "readyup.app" not in sys.modules:
        return []
    from readyup.app import App

    return [it for it in (getattr(item, "funcargs", None) or {}).values() if isinstance(it, App)]


def _add_section(report: pytest.TestReport, title: str, text: str) -> None:
    # JUnit XML takes the failure's own text, and by default none of the report's sections.
    if add := getattr(report.longrepr, "addsection", None):
        add(title, text)
    elif isinstance(report.longrepr, str):
        report.longrepr += f"\n---- {title} ----\n{text}"
    else:
        report.sections.append((title, text))
