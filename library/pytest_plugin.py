"""The pytest plugin.

Every pytest session loads it, so it imports the rest of readyup only inside its functions.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import pytest

if TYPE_CHECKING:
    from readyup.app import App

__tracebackhide__ = True

# The apps that a test deployed through `readyup_deploy`.
_APPS: pytest.StashKey[list[App]] = pytest.StashKey()
# A message for each project that is still running after the session.
_KEPT: pytest.StashKey[list[str]] = pytest.StashKey()
# The test and the fixtures that are running now, the innermost last.
_CALLERS: pytest.StashKey[list[_Caller]] = pytest.StashKey()
# The apps of `readyup_factory` that are not torn down yet.
_FACTORY_APPS: pytest.StashKey[dict[App, _Caller]] = pytest.StashKey()


class _Caller(NamedTuple):
    """A test, or a fixture while it is being set up."""

    add_finalizer: Callable[[Callable[[], object]], None]
    scope: str
    fixture: str | None
    # The id of the test, or the start of the ids of the tests that can see the fixture.
    nodeid: str

    def is_used_by(self, item: pytest.Item) -> bool:
        if self.fixture is None:
            return item.nodeid == self.nodeid
        # Unlike the test, its request also knows of the fixtures from `getfixturevalue`.
        names = getattr(getattr(item, "_request", None) or item, "fixturenames", ())
        return self.fixture in names and item.nodeid.startswith(self.nodeid)


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("readyup")
    group.addoption(
        "--readyup-keep", action="store_true", help="Leave deployments running, failed ones too."
    )
    group.addoption(
        "--readyup-reuse",
        action="store_true",
        help="Keep the session's deployments between runs, and replace only what has changed.",
    )
    parser.addini("readyup_file", "The Compose files of readyup_app.", type="paths")
    parser.addini(
        "readyup_env_file", "The env files for readyup_file, in place of .env.", type="paths"
    )
    parser.addini("readyup_profiles", "The profiles to enable for readyup_app.", type="args")
    parser.addini("readyup_timeout", "How long each replica may take to get ready, as in 90s.")


@pytest.fixture(scope="session")
def readyup_overrides() -> Any:
    """The `overrides` of `readyup_app`. Define a fixture of this name to give some."""
    return None


@pytest.fixture(scope="session")
def readyup_app(pytestconfig: pytest.Config, readyup_overrides: Any) -> Iterator[App]:
    """One isolated deployment of the ini setting `readyup_file`, for the whole run."""
    from readyup.supervisor.errors import DeployError, ReadyupError

    options = {
        **_ini_options(pytestconfig),
        "reuse": pytestconfig.getoption("readyup_reuse"),
        "overrides": readyup_overrides,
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


@pytest.fixture(scope="session")
def readyup_factory(pytestconfig: pytest.Config) -> Callable[..., App]:
    """`readyup.deploy`, isolated by default, for a fixture of any scope or for a test.

    What it deploys is torn down with the fixture or the test that called it.
    """
    apps = pytestconfig.stash.setdefault(_FACTORY_APPS, {})

    def deploy(source: Any = None, **options: Any) -> App:
        if not (callers := pytestconfig.stash.get(_CALLERS, [])):
            raise pytest.UsageError("Call readyup_factory in a test, or before a fixture yields.")
        caller = callers[-1]
        if source is None:
            source = pytestconfig.getini("readyup_file")
            options = {**_ini_options(pytestconfig), **options}
        if caller.scope == "session" and options.get("isolate", True):
            options = {"reuse": pytestconfig.getoption("readyup_reuse"), **options}
        stack = ExitStack()
        caller.add_finalizer(stack.close)
        app = stack.enter_context(_deploy(pytestconfig, source, options))
        apps[app] = caller
        stack.callback(apps.pop, app)
        return app

    return deploy


def _ini_options(config: pytest.Config) -> dict[str, Any]:
    """Return the options that go with the ini setting `readyup_file`."""
    return {
        "env_files": config.getini("readyup_env_file"),
        "profiles": config.getini("readyup_profiles"),
    }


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
        kept += [f"A deploy failed. {note}" for note in getattr(error, "__notes__", ())]
        raise
    if options["keep"] or options.get("reuse"):
        kept.append(f"Kept {app.name}; `readyup down --volumes -p {app.name}` removes it.")
    return app


@pytest.hookimpl(hookwrapper=True)
def pytest_fixture_setup(fixturedef: Any, request: pytest.FixtureRequest) -> Iterator[None]:
    # It is "" or "." for a fixture that all tests see.
    visible_to = getattr(fixturedef, "baseid", "").rstrip(".")
    caller = _Caller(request.addfinalizer, request.scope, fixturedef.argname, visible_to)
    with _calling(request.config, caller):
        yield


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Iterator[None]:
    with _calling(item.config, _Caller(item.addfinalizer, "function", None, item.nodeid)):
        yield


@contextmanager
def _calling(config: pytest.Config, caller: _Caller) -> Iterator[None]:
    callers = config.stash.setdefault(_CALLERS, [])
    callers.append(caller)
    try:
        yield
    finally:
        callers.remove(caller)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, Any, None]:
    if "readyup.supervisor.errors" not in sys.modules:
        yield
        return
    from readyup import pytest_reports

    errors = pytest_reports.deploy_errors(call.excinfo.value if call.excinfo else None)
    with pytest_reports.without_logs(errors):
        report = (yield).get_result()
    if report.failed:
        made = item.config.stash.get(_FACTORY_APPS, {})
        used = (app for app, caller in made.items() if caller.is_used_by(item))
        pytest_reports.add_logs(item, report, errors, [*item.stash.get(_APPS, []), *used])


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
