"""Turns --target or --host into a site, and remembers the targets that this machine deploys to."""

from __future__ import annotations

import difflib
import hashlib
import json
import os
import shlex
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields, replace
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from readyup.sites import Site, state_directory
from readyup.supervisor.errors import ConfigError, IncompleteError, LedgerError
from readyup.supervisor.model.spec import Json, Spec
from readyup.supervisor.state.storage import Folder
from readyup.supervisor.util.text import listed

if TYPE_CHECKING:
    from readyup.supervisor.compose import Document
    from readyup.supervisor.events import Teardown, Verdict
    from readyup.supervisor.planner.changes import Change
    from readyup.supervisor.reconcile.session import Context

_RECORD = "target.json"


@dataclass(frozen=True)
class Target:
    project: str
    # As under x-readyup.targets; for --host, the hosts.
    name: str
    # Its entry under x-readyup.targets, with `identity` made absolute.
    settings: Json
    named: bool = True
    # When the project was first deployed there; 0 if it is not, as far as this machine knows.
    since: float = 0.0
    revision: int | None = None
    instances: list[str] = field(default_factory=list)
    # Where the last deploy from this machine went, in words.
    place: str = ""

    @property
    def folder(self) -> Folder:
        """For what must outlive the hosts, or come before them."""
        return _folder(self.project, self.name)

    @property
    def flags(self) -> list[str]:
        if self.named:
            return ["--target", self.name]
        return [word for host in self.settings["hosts"] for word in ("--host", host)]

    @property
    def where(self) -> str:
        return f"{self.settings['provider']} {self.settings.get('region', '')}".strip()

    @property
    def present_place(self) -> str:
        return _place_of(self.settings)

    @property
    def how(self) -> str:
        return f"{self.name}: pass {shlex.join(self.flags)}"

    def save(self) -> None:
        self.folder.write(_RECORD, json.dumps({"format": 1, **asdict(self)}, indent=1).encode())


class TargetSite(Site):
    """A site away from this machine, which remembers that the project is there."""

    def __init__(self, target: Target) -> None:
        self.target, self.name = target, target.name

    def deploying(self, context: Context, spec: Spec | None, run: Callable[[], Verdict]) -> Verdict:
        first = not self.target.since
        if spec:
            self._warn_of_another_place(context)
        # Written before anything is done, so that even a killed deploy can be found again.
        self.remember(context, since=self.target.since or time.time())
        try:
            verdict = run()
        except Exception as error:
            if first and not isinstance(error, IncompleteError):
                self.remember(context, since=0.0)
            raise
        if verdict.ok:
            self.remember(context, revision=verdict.revision, place=self.target.present_place)
        elif first and verdict.teardown.complete and not verdict.teardown.kept:
            self.remember(context, since=0.0)
        return verdict

    def planning(
        self, context: Context, spec: Spec, run: Callable[[], list[Change]]
    ) -> list[Change]:
        self._warn_of_another_place(context)
        return run()

    def _warn_of_another_place(self, context: Context) -> None:
        """A new place has no ledger to say that the project's data is elsewhere."""
        target = self.target
        moved = (
            target.revision
            and target.present_place
            and target.place not in ("", target.present_place)
        )
        if moved and not context.ledger.load().current:
            context.warn(
                f"The last deploy to {target.name} went to {target.place}, and "
                f"{target.present_place} has no record of it. Services start here with empty "
                "volumes. Their data, and whatever runs there, stays where it is."
            )

    def taking_down(self, context: Context, volumes: bool, run: Callable[[], Teardown]) -> Teardown:
        result = run()
        if result.complete and self.target.since:
            self.remember(context, since=0.0, revision=None, instances=[])
        return result

    def remember(self, context: Context, **changes: Any) -> None:
        """Update what this machine knows of the target, for `ls` and for commands with no file."""
        self.target = replace(self.target, **changes)
        try:
            self.target.save()
        except LedgerError as error:
            context.warn(str(error))


def _place_of(settings: Json) -> str:
    """Empty for EC2, whose instances are found by the target's name."""
    if settings["provider"] == "ssh":
        return listed(sorted(settings["hosts"]))
    keys = ("kubeconfig", "context", "namespace") if settings["provider"] == "kubernetes" else ()
    named = [f"the {key} {settings[key]}" for key in keys if key in settings]
    return listed(named) or ("the current context" if keys else "")


def _folder(project: str, name: str) -> Folder:
    return Folder(
        state_directory() / "remote" / project / hashlib.sha256(name.encode()).hexdigest()[:12]
    )


def _remembered(folder: Folder) -> Target | None:
    # A record only saves typing, so one that cannot be read is as good as none.
    with suppress(LedgerError, ValueError, TypeError, AttributeError):
        data = json.loads(folder.read(_RECORD) or b"")
        known = {it.name for it in fields(Target)}
        return Target(**{key: value for key, value in data.items() if key in known})
    return None


def deployed(project: str = "*") -> list[Target]:
    records = sorted((state_directory() / "remote").glob(f"{project}/*/{_RECORD}"))
    return [it for path in records if (it := _remembered(Folder(path.parent))) and it.since]


def resolve(
    project: str,
    name: str | None,
    hosts: Sequence[str],
    identity: str | None,
    read: Callable[[], Document],
) -> Target:
    if name and hosts:
        raise ConfigError("Pass --target or --host, not both.")
    label = name or " ".join(sorted(set(hosts)))
    known = _remembered(_folder(project, label))
    if name:
        settings = _from_file(project, name, read, known)
    else:
        settings = {**(known.settings if known else {}), "provider": "ssh", "hosts": list(hosts)}
    if identity:
        settings = {**settings, "identity": os.path.abspath(os.path.expanduser(identity))}
    if known is None:
        return Target(project, label, settings, bool(name))
    return replace(known, settings=settings, place=known.place or known.present_place)


def _from_file(project: str, name: str, read: Callable[[], Document], known: Target | None) -> Json:
    """With no file, or one that has lost the target, the last deploy's settings lead there."""
    try:
        document = read()
    except ConfigError as error:
        if known:
            return known.settings
        raise ConfigError(f"{project} has no target {name!r} on record, and: {error}") from error
    defined = document.settings.get("targets", {})
    if name not in defined:
        if known:
            return known.settings
        close = difflib.get_close_matches(name, defined, 1)
        offer = f"Did you mean {close[0]}?" if close else f"It has {listed(defined) or 'none'}."
        raise ConfigError(f"x-readyup.targets has no {name!r}. {offer}")
    settings = dict(defined[name])
    for key in settings.keys() & {"identity", "kubeconfig"}:
        settings[key] = os.path.join(document.directory, os.path.expanduser(settings[key]))
    return settings


def open_site(target: Target) -> Site:
    provider = target.settings["provider"]
    if provider == "ssh":
        from readyup.ssh_site import SshSite

        return SshSite(target)
    if provider == "ec2":
        from readyup.ec2_site import Ec2Site

        return Ec2Site(target)
    if find_spec("websocket") is None:
        raise ConfigError(f"--target {target.name} needs the extra: install readyup[kubernetes].")
    from readyup.kubernetes_site import KubernetesSite

    return KubernetesSite(target)
