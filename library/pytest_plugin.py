"""The pytest plugin.

Every pytest session loads it, so it imports the rest of readyup only inside its functions.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from readyup.app import App

__tracebackhide__ = True

# The apps that a test deployed through `readyup_deploy`.
_APPS: pytest.StashKey[list[App]] = pytest.StashKey()
# A message for each project that is still running after the session.
_KEPT: pytest.StashKey[list[str]] = pytest.StashKey()
_MAX_CHAINED_ERRORS = 10


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("readyup")
    group.addoption(
        "--readyup-keep", action="store_true", help="Leave deployments running, failed ones too."
    )
    group.addoption(
        "--readyup-reuse",
        action="store_true",
        help="Keep readyup_app between runs, and replace only what has changed.",
    )
    parser.addini("readyup_file", "The Compose files of readyup_app.", type="paths")
    parser.addini("readyup_env_file", "Their variables, in place of .env.", type="paths")
    parser.addini("readyup_profiles", "The profiles to enable for readyup_app.", type="args")
    parser.addini("readyup_timeout", "How long each replica may take to get ready, as in 90s.")


@pytest.fixture(scope="session")
def readyup_app(pytestconfig: pytest.Config) -> Iterator[App]:
    """One isolated deployment of the ini setting `readyup_file`, for the whole run."""
    from readyup.supervisor.errors import DeployError, ReadyupError

    options = {
        "env_files": pytestconfig.getini("readyup_env_file"),
        "profiles": pytestconfig.getini("readyup_profiles"),
        "reuse": pytestconfig.getoption("readyup_reuse"),
    }
    try:
        app = _deploy(pytestconfig, pytestconfig.getini("readyup_file"), options)
    except ReadyupError as error:
        # The logs go in a section of their own, so the message is the cause alone.
        cause = error.verdict.summary if isinstance(error, DeployError) else str(error)
        failed = pytest.fail.Exception("\n".join([cause, *getattr(error, "__notes__", ())]), False)
        failed.__context__, failed.__suppress_context__ = error, True
        raise failed from None
    with app:
        yield app


@pytest.fixture
def readyup_deploy(request: pytest.FixtureRequest) -> Iterator[Callable[..., App]]:
    """`readyup.deploy`, isolated by default. What it deploys is torn down after the test."""
    apps = request.node.stash.setdefault(_APPS, [])
    with ExitStack() as stack:

        def deploy(source: Any = None, **options: Any) -> App:
            files = request.config.getini("readyup_file") if source is None else source
            apps.append(app := stack.enter_context(_deploy(request.config, files, options)))
            return app

        yield deploy


def _deploy(config: pytest.Config, source: Any, options: dict[str, Any]) -> App:
    from readyup.deploying import deploy
    from readyup.supervisor.errors import DeployError

    options = {
        "isolate": True,
        "directory": config.rootpath,
        "keep": config.getoption("readyup_keep"),
        **options,
    }
    if "timeout" not in options and (timeout := config.getini("readyup_timeout")):
        options["timeout"] = timeout
    kept = config.stash.setdefault(_KEPT, [])
    try:
        app = deploy(source, **options)
    except DeployError as error:
        kept += [f"A failed deploy. {note}" for note in getattr(error, "__notes__", ())]
        raise
    if options["keep"] or options.get("reuse"):
        kept.append(f"Kept {app.name}; `readyup down --volumes -p {app.name}` removes it.")
    return app


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, Any, None]:
    report = (yield).get_result()
    if not report.failed or "readyup.supervisor.errors" not in sys.modules:
        return
    for title, text in _sections(item, call.excinfo.value if call.excinfo else None):
        # JUnit XML takes the failure's own text, and by default none of the report's sections.
        if hasattr(report.longrepr, "addsection"):
            report.longrepr.addsection(title, text)
        elif isinstance(report.longrepr, str):
            report.longrepr += f"\n---- {title} ----\n{text}"
        else:
            report.sections.append((title, text))


def _sections(item: pytest.Item, error: BaseException | None) -> Iterator[tuple[str, str]]:
    from readyup.supervisor.errors import DeployError, ReadyupError

    for _ in range(_MAX_CHAINED_ERRORS):
        if isinstance(error, DeployError) and error.failures:
            quotes = (line for failure in error.failures for line in failure.quoted())
            yield "readyup: logs of the failed containers", "\n".join(quotes)
            break
        error = error and (error.__cause__ or error.__context__)
    for app in _apps_of(item):
        try:
            yield f"readyup: logs of {app.name}", app.report()
        except ReadyupError as read_error:
            yield f"readyup: logs of {app.name}", f"They cannot be read: {read_error}"


def _apps_of(item: pytest.Item) -> list[App]:
    """Return the open apps that the test got from `readyup_deploy` or from any other fixture."""
    if "readyup.app" not in sys.modules:
        return []
    from readyup.app import App

    values = [*(getattr(item, "funcargs", None) or {}).values(), *item.stash.get(_APPS, [])]
    return list(dict.fromkeys(it for it in values if isinstance(it, App) and not it.closed))


def pytest_sessionfinish(session: pytest.Session) -> None:
    if hasattr(session.config, "workeroutput"):
        session.config.workeroutput["readyup_kept"] = session.config.stash.get(_KEPT, [])


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node: Any) -> None:
    """Collect an xdist worker's kept projects, because only the controller prints the summary."""
    kept = getattr(node, "workeroutput", {}).get("readyup_kept", [])
    node.config.stash.setdefault(_KEPT, []).extend(kept)


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    if kept := config.stash.get(_KEPT, []):
        terminalreporter.section("readyup")
        for line in sorted(set(kept)):
            terminalreporter.line(line)
