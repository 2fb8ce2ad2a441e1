"""A target whose hosts are EC2 instances, launched and terminated around the usual commands."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace

from readyup.providers.ec2 import cleanup as clearing
from readyup.providers.ec2.aws.tags import Owner
from readyup.providers.ec2.doctor import examine
from readyup.providers.ec2.healer import Tender
from readyup.providers.ec2.host_set import Ec2Roster
from readyup.providers.ec2.ledger_backup import Mirror
from readyup.providers.ec2.placement import Ec2Fleet
from readyup.providers.ec2.preview import instance_changes
from readyup.providers.ec2.resources import Estate
from readyup.providers.ec2.settings import Settings
from readyup.providers.local import connect, find_endpoint
from readyup.providers.ssh.state.storage import FleetShelf
from readyup.ssh_site import SshSite
from readyup.supervisor.backend.containers import Finding
from readyup.supervisor.errors import (
    ConfigError,
    IncompleteError,
    Interrupted,
    LockedError,
    OwnershipError,
    ReadyupError,
    UnavailableError,
    UncommittedError,
)
from readyup.supervisor.events import Note, Teardown, Verdict
from readyup.supervisor.model.intent import KeptIntent
from readyup.supervisor.model.records import State
from readyup.supervisor.model.spec import Spec
from readyup.supervisor.planner.changes import Change
from readyup.supervisor.planner.placement import Past
from readyup.supervisor.reconcile.session import Context
from readyup.supervisor.state import lock
from readyup.supervisor.state.ledger import STATE_FILE
from readyup.supervisor.store import config as store
from readyup.targets import Target


class Ec2Site(SshSite):
    """Opening it contacts nothing; EC2 is asked for the hosts when they are first needed."""

    roster: Ec2Roster
    provider: Ec2Fleet

    def __init__(self, target: Target) -> None:
        self.target, self.name = target, target.name
        owner = Owner(target.project, target.name)
        self.estate = Estate(owner, Settings.of(target.settings), target.folder)
        self.roster = Ec2Roster(self.estate)
        self._shelf = FleetShelf(self.roster, target.folder)
        # Reading the ledger notes which hosts lack it, so that they get it at the next write.
        self.provider = Ec2Fleet(
            self.roster, lambda: connect(find_endpoint()), lambda: self._shelf.read(STATE_FILE)
        )
        self._mirror = Mirror(self.roster, self._shelf)
        self._tender = Tender(self.provider, self._mirror)
        self._nothing_left = False

    def _attend(self, context: Context) -> None:
        self.estate.emit, self.estate.aws.cancel = context.masked, context.cancel

    def _locked(self, context: Context, command: str) -> AbstractContextManager[object]:
        # An interrupt must not cut short the wait for a daemon's batch.
        steady = self.estate.steady.aws.cancel
        return lock.locked(self._shelf, context.project, command, 0, context.emit, steady)

    def _note_instances(self, context: Context) -> None:
        if (ids := sorted(self.roster.live)) != self.target.instances:
            since = self.target.since or (time.time() if ids else 0.0)
            self.remember(context, instances=ids, since=since)

    def deploying(self, context: Context, spec: Spec | None, run: Callable[[], Verdict]) -> Verdict:
        self._attend(context)
        self.provider.from_file, self._nothing_left = spec is not None, False
        try:
            return super().deploying(context, spec, lambda: self._deploy(context, spec, run))
        finally:
            if self._nothing_left:
                self.remember(context, since=0.0, revision=None)
            elif self.estate.touched and not self.target.since:
                self.remember(context, since=time.time())
            self._note_instances(context)

    def _deploy(self, context: Context, spec: Spec | None, run: Callable[[], Verdict]) -> Verdict:
        try:
            self._prepare(context, spec)
            verdict = run()
        except (LockedError, OwnershipError, UncommittedError):
            raise  # The instances are another's, or hold a revision that may be the current one.
        except Exception as error:
            result = self._tidy(context) if self.estate.touched else Teardown()
            if not result.complete:
                raise IncompleteError(f"{error} {result.summary}") from error
            if context.cancel.is_set() and isinstance(error, UnavailableError):
                raise Interrupted("Interrupted.") from error
            raise
        if verdict.teardown.kept and not verdict.teardown.kept_volumes:
            return verdict  # It is kept for inspection.
        return replace(verdict, teardown=self._tidy(context, verdict))

    def _prepare(self, context: Context, spec: Spec | None) -> None:
        """With no host there is no lock. Any further instances are launched under it."""
        roster = self.roster
        roster.discover()
        if spec and (charter := self.estate.register.charter()) and charter.closed:
            context.emit(Note("Finishing an interrupted teardown."))
            if not (result := clearing.dismantle(roster)).complete:
                raise IncompleteError(result.summary)
        if spec and roster.hosts:
            self.estate.admit()
        if any(instance.stopped for instance in roster.live.values()):
            roster.refresh()
            roster.refuse_stopped()
        rescued = None if spec else self._mirror.rescue()
        if not roster.hosts and (wanted := spec or rescued):
            self.provider.staff(store.with_store(wanted, "-", None) if spec else wanted)
            self._note_instances(context)
        if rescued:
            with self._locked(context, "restore"):
                self._mirror.restore()

    def _tidy(self, context: Context, verdict: Verdict | None = None) -> Teardown:
        """End what the deploy leaves idle, and return its teardown with that added."""
        earlier, everything = verdict.teardown if verdict else Teardown(), False
        try:
            with ExitStack() as stack:
                state = self._last_word(context, stack, verdict)
                if state.current:
                    seats = self.provider.seats(context.ledger.current(state))
                    result = clearing.clear_surplus(self.roster, seats, context.warn)
                    self._wind_up(context, state, verdict)
                elif self.provider.from_file:
                    own = 1 if verdict and verdict.revision else 0
                    alone = len(state.deploys) <= own and not earlier.kept_volumes
                    result = clearing.clear_all(self.roster, context.warn, alone=alone)
                    everything = not self.roster.live
                    self._nothing_left = everything and result.complete
                else:
                    return earlier
        except LockedError:
            return earlier
        except ReadyupError as error:
            if (verdict and verdict.ok) or not self.estate.attempted:
                context.warn(f"No instance was checked for being idle: {error}")
                return earlier
            result = Teardown(False, [f"the instances of {self.name} ({error})"])
        finally:
            self.estate.attempted.clear()
        if result.left or any(result.removed.values()):
            context.emit(result if everything else replace(result, restored="the rest stays"))
        return clearing.joined(earlier, result, superseded=everything)

    def _last_word(self, context: Context, stack: ExitStack, verdict: Verdict | None) -> State:
        """Take the lock again and read the ledger, since another operator may have followed."""
        self.roster.discover(self.estate.steady, thorough=not (verdict and verdict.ok))
        try:
            stack.enter_context(self._locked(context, "deploy"))
            state = context.ledger.load()
        except LockedError:
            raise
        except UnavailableError:
            ours = self.roster.hosts.keys() <= self.roster.fresh
            if self.provider.from_file and ours and not (verdict and verdict.ok):
                return State()
            raise
        if isinstance(state.intent, KeptIntent):
            raise LockedError("A failed deploy is kept.")
        return state

    def _wind_up(self, context: Context, state: State, verdict: Verdict | None) -> None:
        try:
            self._mirror.follow(state)
            if verdict and verdict.ok and self.provider.from_file:
                self.estate.steady.admit(exactly=True)
        except ReadyupError as error:
            context.warn(str(error))

    def taking_down(self, context: Context, volumes: bool, run: Callable[[], Teardown]) -> Teardown:
        self._attend(context)
        charter, inner = self.estate.register.charter(), Teardown()
        # A teardown that has begun was agreed to.
        volumes = volumes or bool(charter and charter.closed)
        with ExitStack() as stack:
            try:
                self.roster.discover(thorough=not volumes)
                if not volumes:
                    clearing.require_no_data(self.roster)
                if self.roster.hosts:
                    inner = run()
                    stack.enter_context(self._locked(context, "down"))
                if not volumes:
                    clearing.require_no_data(self.roster)
            except (ConfigError, UnavailableError) as error:
                # Containers are stopped in good order only as a courtesy.
                if not volumes or isinstance(error, LockedError | OwnershipError):
                    raise
                context.warn(f"Terminating the instances as they are. {error}")
            cloud = clearing.dismantle(self.roster)
        result = clearing.joined(inner, cloud, superseded=True)
        return super().taking_down(context, volumes, lambda: result)

    def planning(
        self, context: Context, spec: Spec, run: Callable[[], list[Change]]
    ) -> list[Change]:
        self._attend(context)
        self.roster.discover()
        if self.roster.hosts:
            services = run()
            return [
                *instance_changes(self.provider, self.provider.last_arranged or spec),
                *services,
            ]
        whole = self.provider.foresee(store.with_store(spec, "-", None), Past())
        services = [Change(it.name, "create", 0, it.replicas) for it in whole.ordered]
        return [*instance_changes(self.provider, whole), *services]

    def examine(self, spec: Spec | None) -> Iterator[Finding]:
        self.roster.admitting = False
        findings = list(examine(self.estate, self.provider.seats(spec)))
        yield from findings
        if findings[0].level == "ok":
            yield from self.provider.examine(spec)

    def forget(self, host: str) -> str:
        self.roster.discover()
        return super().forget(host)

    def tend(self, context: Context) -> str | None:
        self._attend(context)
        self.roster.discover()
        self._note_instances(context)
        return self._tender.tend(context)
