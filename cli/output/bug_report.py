"""Collects and writes the text of `readyup doctor --report`."""

from __future__ import annotations

import os
import platform
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from importlib import metadata
from typing import TYPE_CHECKING

import yaml

from readyup.cli.output import views
from readyup.cli.output.redaction import Redactor
from readyup.supervisor.errors import ConfigError, ReadyupError
from readyup.supervisor.model.secrets import read_secret_file, secrets_of
from readyup.supervisor.util.log import ignoring
from readyup.supervisor.util.masking import MASK
from readyup.supervisor.util.text import clean
from readyup.supervisor.util.workers import Workers

if TYPE_CHECKING:
    from readyup.project import Project
    from readyup.supervisor.compose import Document
    from readyup.supervisor.model.revision import Revision
    from readyup.supervisor.model.spec import Json
    from readyup.supervisor.state.reports import FailureReport

SECTION_TIMEOUT = 30.0
MAX_SECTION_BYTES = 64 << 10
_MAX_SOURCE_BYTES = 1 << 20
_MAX_SOURCES = 50
_HEADING = (
    "readyup bug report\n\n"
    "Secrets, the values of variables, the arguments of commands and HTTP URLs are masked as ***.\n"
    "Names of services, images, hosts and folders are not, and a log may hold other private text.\n"
    "Read this before you send it.\n"
)


def write(path: str, text: Callable[[], str]) -> None:
    """Create a file that only its owner can read. `text` is called once that has succeeded."""
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            with open(descriptor, "w", encoding="utf-8", errors="replace") as file:
                file.write(text())
        except BaseException:
            os.unlink(path)
            raise
    except FileExistsError:
        raise ConfigError(f"{path} already exists. Remove it, or name another file.") from None
    except OSError as error:
        raise ConfigError(f"{path!r} cannot be written: {error.strerror}.") from None


def collect(project: Project) -> str:
    return _Collector(project).text()


class _Collector:
    """Runs each part of a report with a deadline, and masks them once all have run."""

    def __init__(self, project: Project) -> None:
        self._project, self._redactor = project, Redactor()
        self._workers = Workers("report")
        self._is_stuck = False

    def text(self) -> str:
        project, redactor = self._project, self._redactor
        findings = self._run(self._findings)
        self._learn_files()
        status = self._run(lambda: views.status(project.status()))
        history = self._run(self._history)
        failure = self._run(self._last_failure)
        redactor.learn(project.masker.values)

        def masked(lines: list[str]) -> str:
            return redactor.mask("\n".join(lines))

        sections = {
            "Versions": "\n".join(_versions()),
            "Platform": "\n".join(_platform()),
            "Doctor": masked(findings),
            "File": "\n".join(self._file()),
            "Status": masked(status),
            "History": masked(history),
            "Last failure": masked(failure),
        }
        return _HEADING + "".join(f"\n== {k} ==\n{_bounded(it)}\n" for k, it in sections.items())

    def _run(self, produce: Callable[[], Iterable[str]]) -> list[str]:
        """Return the lines that are produced in time, and then why there are no more."""
        if self._is_stuck:
            return ["Left out, because an earlier part did not finish."]
        lines: list[str] = []

        def work() -> None:
            try:
                for line in produce():
                    lines.append(line)
            except ReadyupError as error:
                lines.append(f"Not available: {error}")
            except Exception as error:
                lines.append(f"Internal error: {type(error).__name__}: {error}")

        if not self._workers.spawn("", work).join(SECTION_TIMEOUT):
            self._is_stuck = True
            self._project.cancel.set()
            return [*lines, f"Timed out after {SECTION_TIMEOUT:g}s."]
        return lines

    def _findings(self) -> Iterator[str]:
        for finding in self._project.doctor(fetch="to validate"):
            yield from views.finding(finding)
        if document := self._project.document:
            yield from (f"warning: {it}" for it in document.warnings)

    def _history(self) -> list[str]:
        project = self._project
        current, entries = project.history()
        if project.document is None:
            entries = [replace(it, cause=MASK) if it.cause else it for it in entries]
        return views.history(project.name, current, entries)

    def _last_failure(self) -> Iterator[str]:
        project, kept = self._project, set()
        # A log may quote what an earlier revision had.
        with ignoring(ReadyupError):
            ledger = project.context.ledger
            for entry in ledger.load().history:
                with ignoring(ReadyupError):
                    spec = ledger.revision(entry.revision)
                    self._redactor.learn(secrets_of(spec))
                    self._redactor.learn_contents(_contents(spec))
                    for service in spec.services.values():
                        self._redactor.learn_settings([service.config, *service.settings.ready])
                    kept.add(entry.revision)
        reports = project.why()[:1]
        # The ledger does not keep the revision of a failed deploy, so only the file has its values.
        if reports and project.document is None and reports[0].revision not in kept:
            return _without_text(reports[0])
        return views.reports(project.name, reports)

    def _learn_files(self) -> None:
        document = self._project.document
        for text in self._sources().values():
            self._redactor.learn_source(text, is_valid=document is not None)
        if document:
            self._redactor.learn([*document.sensitive.values()])
            self._redactor.learn_contents(_contents(document))
            self._redactor.learn_settings([_settings(document), document.settings])

    def _sources(self) -> dict[str, str]:
        found = {}
        for path in sorted(self._project.opened_files)[:_MAX_SOURCES]:
            # A pipe has been read already, and could block.
            if os.path.isfile(path):
                with ignoring(OSError), open(path, encoding="utf-8", errors="replace") as file:
                    found[path] = file.read(_MAX_SOURCE_BYTES)
        return found

    def _file(self) -> Iterator[str]:
        if document := self._project.document:
            masked = self._redactor.mask_settings(_settings(document))
            yield yaml.safe_dump(masked, sort_keys=False, width=200).rstrip()
            return
        yield "No valid file was read."
        for path, text in self._sources().items():
            if path.endswith((".yaml", ".yml")):
                yield f"The keys of {path}:"
                yield from self._redactor.outline(text)


def _without_text(report: FailureReport) -> Iterator[str]:
    yield f"{report.time} ({report.source})"
    for it in report.failures:
        code = "" if it.exit_code is None else f", code {it.exit_code}"
        yield f"{it.replica or it.service}: {it.reason}{code}"
    yield (
        "Causes and logs are left out, because secrets in them cannot be masked without a valid "
        "Compose file."
    )
    yield "`readyup why` shows them."


def _contents(source: Document | Revision) -> Iterator[str]:
    """Yield the text of each config and secret, also of those that are files."""
    yield from source.contents.values()
    for kind in ("configs", "secrets"):
        definitions = source.model.get(kind, {}).values()
        yield from (read_secret_file(it["file"]) for it in definitions if "file" in it)


def _settings(document: Document) -> Json:
    """Return the resolved file, with each service's `x-readyup` as readyup understands it."""
    own = {name: {"x-readyup": it} for name, it in document.service_settings.items() if it}
    services = {name: it | own.get(name, {}) for name, it in document.model["services"].items()}
    return document.model | {"services": services}


def _versions() -> Iterator[str]:
    names = ["readyup"]
    with ignoring(metadata.PackageNotFoundError):
        wanted = (it for it in metadata.requires("readyup") or () if not re.search("dev|bench", it))
        names += [re.split(r"[^\w.-]", it)[0] for it in wanted]
    for name in dict.fromkeys(names):
        try:
            yield f"{name} {metadata.version(name)}"
        except metadata.PackageNotFoundError:
            yield f"{name} is not installed"


def _platform() -> Iterator[str]:
    yield f"{platform.python_implementation()} {platform.python_version()}"
    yield f"{platform.system()} {platform.release()} on {platform.machine()}"
    with ignoring(OSError):
        yield platform.freedesktop_os_release().get("PRETTY_NAME", "")
    names = sorted(it for it in os.environ if it.startswith(("READYUP_", "DOCKER_", "COMPOSE_")))
    yield f"Variables that are set: {', '.join(names) or 'none'}"


def _bounded(text: str) -> str:
    """Keep the start and the end of a long text. A failure's cause and its last lines are there."""
    data = "\n".join(map(clean, text.split("\n"))).encode(errors="replace")
    if len(data) > MAX_SECTION_BYTES:
        half = MAX_SECTION_BYTES // 2
        data = data[:half] + b"\n[... left out ...]\n" + data[-half:]
    return data.decode(errors="ignore")
