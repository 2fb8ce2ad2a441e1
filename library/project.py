"""`Project`, which has a method for each operation. The CLI and the Python API both use it."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from readyup.selection import Fetching, SelectedProject
from readyup.selection import Selection as Selection
from readyup.supervisor import compose
from readyup.supervisor.backend.doctor import Finding
from readyup.supervisor.backend.images import ImagePolicy
from readyup.supervisor.compose import limits
from readyup.supervisor.compose.certificate_files import with_certificate_files
from readyup.supervisor.compose.to_spec import spec_of
from readyup.supervisor.errors import (
    ConfigError,
    OwnershipError,
    SecretError,
    UnavailableError,
)
from readyup.supervisor.events import Teardown, Verdict
from readyup.supervisor.model.records import HistoryEntry
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.secrets import secrets_of
from readyup.supervisor.model.spec import Image, Json, Spec
from readyup.supervisor.state import targets
from readyup.supervisor.state.reports import FailureReport
from readyup.supervisor.store.config import with_store
from readyup.supervisor.util.durations import parse_duration
from readyup.supervisor.util.masking import MASK
from readyup.supervisor.util.text import count, one_line

if TYPE_CHECKING:
    from readyup.supervisor.backend.daemon import InstalledDaemon
    from readyup.supervisor.backend.pruner import PruneResult
    from readyup.supervisor.model.log_query import LogQuery
    from readyup.supervisor.operations.deploy.requests import FromFile, Request
    from readyup.supervisor.operations.images import BuildOptions, PullOptions
    from readyup.supervisor.operations.one_offs.run import CreatedRun, RunRequest
    from readyup.supervisor.operations.stats import Stats
    from readyup.supervisor.operations.status import Status
    from readyup.supervisor.operations.transaction import Options
    from readyup.supervisor.planner.deploy.changes import Change
    from readyup.supervisor.planner.healing.backoff import Backoff

_MAX_GRACE = 24 * 3600


def duration(what: str, value: object) -> float:
    try:
        return parse_duration(value)
    except ValueError as error:
        raise ConfigError(f"{what}: {error}") from None


def timeout_of(given: object, what: str = "timeout") -> float | None:
    """Return the given timeout, or else READYUP_TIMEOUT. None means that the file's applies."""
    if given is None:
        given, what = os.environ.get("READYUP_TIMEOUT") or None, "READYUP_TIMEOUT"
    seconds = None if given is None else duration(what, given)
    if seconds == 0:
        raise ConfigError(f"{what}: a timeout of 0 leaves no time to start; write it like 90s")
    return seconds


class Project(SelectedProject):
    """The operations on a project.

    It prints nothing. Events are passed to `emit`, and setting `cancel` interrupts the work. Each
    method imports its operation, so that a command loads only what it runs.
    """

    def config(self, *, show_secrets: bool = False) -> Json:
        document = self.read(fetch="all" if show_secrets else "to validate")
        if show_secrets:
            return document.model
        self.masker.learn(secrets_of(spec_of(document)))
        masked: Json = self.masker.mask_tree(compose.without_placeholders(document.model))
        for secret in masked.get("secrets", {}).values():
            secret.update(dict.fromkeys(secret.keys() & {"content"}, MASK))
        if masked.get("x-readyup", {}).get("notify"):
            # A webhook's URL is a credential: anyone who has it can post to it.
            masked["x-readyup"]["notify"] = MASK
        return masked

    def manifests(self, *, show_secrets: bool = False) -> list[Json]:
        """Return the Kubernetes objects, with the settings of the target if there is one."""
        from readyup.providers.kubernetes.export import manifests

        document, settings = self.read(), {"provider": "kubernetes"}
        if not self.is_local and self.target:
            settings = self.target.settings
        if settings["provider"] != "kubernetes":
            raise ConfigError(
                f"--manifests is for a Kubernetes target, not {settings['provider']}."
            )
        compose.check_deployable(document, isolated=True, on_cluster=True)
        spec = with_certificate_files(spec_of(document), document)
        image = os.environ.get("READYUP_STORE_IMAGE") or None
        return manifests(spec, settings, image, self.emit, show_secrets=show_secrets)

    def deploy(
        self,
        spec: Spec,
        *,
        partial: bool = False,
        timeout: float | None = None,
        image_policy: ImagePolicy | None = None,
        options: Options | None = None,
        recreate: Collection[str] = (),
        recreate_proxies: bool = False,
        adopt: bool = False,
        named: Collection[str] = (),
    ) -> Verdict:
        """Deploy `spec`. With `partial`, services that are not in it are left alone.

        The services in `recreate` are replaced even if they have not changed. Those in `named`
        are started even if they were stopped by name.
        """
        from readyup.supervisor.operations.transaction import Options

        options, timed = options or Options(), replace(spec, timeout=timeout)
        request = self._from_file(
            timed, partial, image_policy or ImagePolicy(), options.replace, adopt
        )
        request = replace(
            request, recreate=recreate, recreate_proxies=recreate_proxies, named=named
        )
        verdict, document = self._deploy(request, options), self.document
        if (
            verdict.ok
            and self.is_local
            and document
            and document.files
            and not document.is_name_given
        ):
            name = document.name if document.has_fixed_name else ""
            targets.record_local_name(document.files[0], name, self.context.warn)
        return verdict

    def _deploy(self, request: Request, options: Options) -> Verdict:
        from readyup.supervisor.operations import commands

        verdict = commands.deploy(self.backend, self.context, request, options)
        self.emit(verdict)
        return verdict

    def plan(
        self,
        spec: Spec,
        *,
        partial: bool = False,
        build: bool = True,
        take_over: bool = False,
        adopt: bool = False,
        named: Collection[str] = (),
    ) -> list[Change]:
        from readyup.supervisor.operations import commands

        request = self._from_file(
            spec, partial, ImagePolicy(None, build, preview=True), take_over, adopt
        )
        return commands.plan(self.backend, self.context, replace(request, named=named))

    def _from_file(
        self,
        spec: Spec,
        partial: bool,
        image_policy: ImagePolicy,
        take_over: bool,
        adopt: bool = False,
    ) -> FromFile:
        from readyup.supervisor.operations.checks.compose_project import require_adoption_support
        from readyup.supervisor.operations.deploy.requests import FromFile

        if adopt:
            require_adoption_support(self.context, partial=partial)
        if not take_over:
            self._refuse_renamed_project()
        image = os.environ.get("READYUP_STORE_IMAGE") or None
        return FromFile(spec, partial, image_policy, image, take_over, adopt=adopt)

    def rollback(
        self,
        revision: int | None,
        timeout: float | None,
        options: Options,
        *,
        skip_jobs: bool = False,
        images_only: bool = False,
    ) -> Verdict:
        from readyup.supervisor.operations.deploy.ledger_requests import Rollback

        return self._deploy(Rollback(revision, timeout, skip_jobs, images_only), options)

    def scale(self, counts: Mapping[str, int], timeout: float | None, options: Options) -> Verdict:
        from readyup.supervisor.operations.deploy.ledger_requests import Scale

        for name, number in counts.items():
            if not 0 <= number <= limits.REPLICAS:
                raise ConfigError(f"{name}={number}: a service has 0 to {limits.REPLICAS} replicas")
        return self._deploy(Scale(counts, timeout), options)

    def restart(
        self, services: Collection[str], timeout: float | None, options: Options
    ) -> Verdict:
        from readyup.supervisor.operations.deploy.ledger_requests import Restart

        return self._deploy(Restart(services, timeout), options)

    def stop(
        self,
        services: Collection[str] = (),
        *,
        grace: float | None = None,
        lock_wait: float = 0,
        yes: bool = False,
    ) -> Verdict:
        """Stop services, or with none the project. A protected one needs `yes`, as for `down`."""
        from readyup.supervisor.operations.checks.ownership import require_confirmation
        from readyup.supervisor.operations.stop import stop

        if grace is not None and grace > _MAX_GRACE:
            raise ConfigError("The timeout for a stop must be at most 24h.")
        context = self.context
        context = replace(context, caller=replace(context.caller, has_confirmed=yes))
        require_confirmation(context, self._is_protected(), "stop")
        self._mention_targets()
        verdict = stop(self.backend, context, services, grace, lock_wait)
        for note in () if verdict.revision else self._earlier_name_notes():
            context.warn(note)
        self.emit(verdict)
        return verdict

    def start(self, services: Collection[str], timeout: float | None, options: Options) -> Verdict:
        from readyup.supervisor.operations.deploy.ledger_requests import Start

        return self._deploy(Start(services, timeout), options)

    def forget(self, host: str, timeout: float | None, options: Options) -> Verdict | None:
        """Declare a host dead and move its replicas. Returns None if nothing is deployed."""
        from readyup.supervisor.operations import commands

        if verdict := commands.forget(self.backend, self.context, host, timeout, options):
            self.emit(verdict)
        return verdict

    def down(self, *, volumes: bool = False, lock_wait: float = 0, yes: bool = False) -> Teardown:
        """Remove the project. A protected one raises `ProtectedError`, unless `yes`."""
        from readyup.supervisor.operations.checks.ownership import require_confirmation

        context = self.context
        context = replace(context, caller=replace(context.caller, has_confirmed=yes))
        require_confirmation(context, self._is_protected())
        self._mention_targets()
        self.backend.connect()
        from readyup.supervisor.operations import commands

        result = commands.down(self.backend, context, volumes=volumes, lock_wait=lock_wait)
        for note in () if any(result.removed.values()) else self._earlier_name_notes():
            context.warn(note)
        self.emit(result)
        return result

    def prune(self, *, dry_run: bool = False, lock_wait: float = 0) -> PruneResult:
        from readyup.supervisor.operations.prune import prune

        self._mention_targets()
        return prune(self.backend, self.context, dry_run=dry_run, lock_wait=lock_wait)

    def wait(self, services: Collection[str], timeout: float | None) -> None:
        from readyup.supervisor.operations.wait import wait_for_project

        wait_for_project(self.backend, self.context, services, timeout)

    def status(self, services: Collection[str] = ()) -> Status:
        context = replace(self.context, tail=False)
        self.backend.connect()
        from readyup.supervisor.operations.status import status

        found = status(self.backend, context)
        how = "also" if found.services else "deployed"
        notes = [f"It is {how} on {it.usage_hint}." for it in self._other_targets()]
        notes += [] if found.services else self._earlier_name_notes()
        if services:
            from readyup.supervisor.operations.listing import narrowed

            found = narrowed(found, services)
        return replace(found, notes=[*found.notes, *notes])

    def replicas(self, services: Collection[str], *, only_running: bool) -> list[Replica]:
        from readyup.supervisor.operations.listing import list_replicas

        return list_replicas(self.context, services, only_running=only_running)

    def logs(
        self,
        services: Collection[str] = (),
        *,
        tail: int | None = None,
        follow: bool = False,
        query: LogQuery | None = None,
    ) -> None:
        from readyup.supervisor.operations.logs.show import show_logs

        self._mention_targets()
        show_logs(self.context, services, tail, follow, query)

    def replica(self, service: str, slot: int | None = None) -> Replica:
        from readyup.supervisor.operations.logs.show import running_replica

        return running_replica(self.context, service, slot)

    def watch(
        self, services: Sequence[str], *, up: bool, quiet: bool, timeout: float | None
    ) -> None:
        """Apply edits to the running project, until `cancel` is set."""
        from readyup.supervisor.operations.watching.loop import watch
        from readyup.supervisor.operations.watching.sources import Sources

        sources = Sources(
            lambda: self.read_spec(services),
            lambda: (self._source()[0], self.opened_files),
            lambda: bool(self.document and self.document.is_protected) or self._is_protected(),
            lambda spec, partial: self._from_file(spec, partial, ImagePolicy(), take_over=False),
            self.is_local,
            bool(services),
            timeout,
        )
        spec = sources.read()
        watch(self.backend, self.context, sources, spec, up=up, quiet=quiet)

    def create_run(self, request: RunRequest) -> CreatedRun:
        """Create a one-off container: from the file, or with only a name from the revision."""
        from readyup.supervisor.operations.one_offs import run

        spec, selection = None, self.selection
        if selection.files or not selection.name or self._files.location()[1]:
            spec = replace(self.read_spec([request.service]), timeout=request.timeout)
            self._refuse_renamed_project()
        elif request.image_policy.rebuild or request.image_policy.pull:
            raise ConfigError("--build and --pull need the Compose file; pass it with -f.")
        self._mention_targets()
        request = replace(request, store_image=os.environ.get("READYUP_STORE_IMAGE") or None)
        return run.create(self.backend, self.context, request, spec)

    def build(self, services: Sequence[str], options: BuildOptions) -> dict[str, Image]:
        from readyup.supervisor.operations.images import build

        spec = self.read_spec(services)
        return build(self.backend, self.context, spec, services, options)

    def pull(self, services: Sequence[str], options: PullOptions) -> dict[str, Image]:
        from readyup.supervisor.operations.images import pull

        spec = self.read_spec(services)
        options = replace(options, store_image=os.environ.get("READYUP_STORE_IMAGE") or None)
        return pull(self.backend, self.context, spec, services, options)

    def stats(self, services: Collection[str] = ()) -> Stats:
        from readyup.supervisor.operations.stats import stats

        return stats(self.backend, self.context, services)

    def history(self) -> tuple[int | None, list[HistoryEntry]]:
        """Return the current revision's number, and all history entries."""
        self._mention_targets()
        state = self.context.ledger.load()
        return state.current, state.history

    def why(self, *, everything: bool = False) -> list[FailureReport]:
        """Return failure reports, the latest first.

        By default these are each service's latest report since the last failed deploy or, if there
        are none, that deploy's report.
        """
        context = self.context
        self._mention_targets()
        reports = context.ledger.reports(context.warn)
        if everything:
            return reports
        latest: dict[str, FailureReport] = {}
        for report in reports:
            if report.source == "deploy":
                return [*latest.values()] or [report]
            latest.setdefault(report.failures[0].service, report)
        return [*latest.values()]

    def daemon(self, *, listen: str | None = None, backoff: Backoff, stuck_after: float) -> None:
        """Heal the project until `cancel` is set."""
        from readyup.supervisor.daemon.main import run_daemon

        run_daemon(self.backend, replace(self.context, tail=False), listen, backoff, stuck_after)

    def install_daemon(self, flags: Sequence[str], lock_wait: float = 0) -> list[InstalledDaemon]:
        """Run `readyup daemon` with these flags on the target itself, from now on."""
        from readyup.supervisor.operations.installed_daemon import install

        self._mention_targets()
        return install(self.backend, self.context, flags, lock_wait)

    def uninstall_daemon(self, lock_wait: float = 0) -> list[InstalledDaemon]:
        from readyup.supervisor.operations.installed_daemon import uninstall

        self._mention_targets()
        return uninstall(self.backend, self.context, lock_wait)

    def doctor(self, fetch: Fetching = "all") -> Iterator[Finding]:
        """Check what a deploy needs, and yield a finding for each check."""
        engine_problems = set()
        for finding in self._findings(fetch):
            # Every later check that needs the engine fails with the same words.
            if finding.text.rstrip(".") in engine_problems:
                continue
            if (finding.subject, finding.level) == ("engine", "problem"):
                engine_problems.add(finding.text.rstrip("."))
            yield replace(finding, text=one_line(self.masker.mask(finding.text), 2000))

    def _findings(self, fetch: Fetching) -> Iterator[Finding]:
        from readyup.supervisor.operations.doctor import check_project, check_state_directory

        spec = None
        try:
            spec = with_store(
                Revision.draft(self.read_spec(fetch=fetch)),
                "-",
                os.environ.get("READYUP_STORE_IMAGE"),
            )
            self.masker.learn(secrets_of(spec))
            yield Finding("file", "ok", f"{spec.name}, with {count(len(spec.services), 'service')}")
        except ConfigError as error:
            yield from self._file_problems(error)
        except SecretError as error:
            yield Finding("secrets", "problem", str(error))
        yield check_state_directory()
        try:
            yield from self.backend.doctor(spec)
            if spec:
                yield from check_project(self.backend, self.context, spec)
                self._refuse_renamed_project()
        except OwnershipError as error:
            yield Finding("name", "problem", str(error))
        except UnavailableError as error:
            yield Finding("engine", "problem", str(error))

    def _file_problems(self, error: ConfigError) -> Iterator[Finding]:
        try:
            _ = self.name
        except ConfigError:
            if not self.selection.files:
                yield Finding("file", "warning", f"no project is checked: {error}")
                return
        yield from (Finding("file", "problem", line) for line in str(error).splitlines())
