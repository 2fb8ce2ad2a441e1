"""Refuses a command if the deployment belongs to another target or another project folder."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from readyup.supervisor.backend.context import Context
from readyup.supervisor.backend.contract import Backend
from readyup.supervisor.errors import NOTHING_TOUCHED, OwnershipError, ProtectedError
from readyup.supervisor.model.owner import LOCAL, Caller, Owner
from readyup.supervisor.model.replica import OWNER_LABEL, Replica
from readyup.supervisor.model.system import without_system
from readyup.supervisor.planner.data.ledger_view import LedgerView
from readyup.supervisor.util.log import ignoring
from readyup.supervisor.util.text import listed, one_line

# These commands can remove or replace services that their arguments do not name.
_WHOLE_PROJECT_COMMANDS = ("deploy", "rollback", "down", "run", "stop")


def require_owner(
    backend: Backend,
    context: Context,
    command: str,
    ledger: LedgerView,
    replicas: Sequence[Replica],
) -> None:
    """Raise `OwnershipError` if the project here belongs to another target or another folder."""
    owners, caller = _find_owners(backend, context, ledger, replicas), context.caller
    # Ledger format 1 records no owner.
    if not owners and replicas and (earlier := caller.earlier_target()):
        owners = [Owner(earlier)]
    if owners and not any(_shares_target(it, caller, command) for it in owners):
        target = one_line(owners[0].target)
        raise OwnershipError(
            f"{context.project} here belongs to the target {target}. {NOTHING_TOUCHED} Pass "
            f"--target {target}, or choose another project name with -p. `readyup deploy "
            "--replace` takes the project over."
        )
    placement = ledger.current.placement if ledger.current else {}
    if caller.target == LOCAL and len({entry["host"] for entry in placement.values()}) > 1:
        raise OwnershipError(
            f"{context.project} runs on several hosts, and this machine is only one of them. "
            f"{NOTHING_TOUCHED} Pass the --target or the --host flags that it was deployed with."
        )
    if command in _WHOLE_PROJECT_COMMANDS:
        _require_same_source(context, command, owners, _services(owners, ledger, replicas))
    if command in ("down", "stop"):
        verb = "stop" if command == "stop" else "remove"
        require_confirmation(context, any(owner.is_protected for owner in owners), verb)


def refuse_protected_takeover(
    backend: Backend, context: Context, ledger: LedgerView, replicas: Sequence[Replica]
) -> None:
    """Raise if `--replace` would put another project or an unprotected target in its place."""
    if not (replicas or ledger.current):
        return
    owners, caller = _find_owners(backend, context, ledger, replicas), context.caller
    if not any(owner.is_protected for owner in owners):
        return
    with ignoring(OwnershipError):
        _require_same_source(context, "deploy", owners, _services(owners, ledger, replicas))
        if caller.protects or any(_shares_target(it, caller, "deploy") for it in owners):
            return
    raise ProtectedError(
        f"{context.project} is protected, so another project or an unprotected target cannot take "
        f"it over with --replace. {NOTHING_TOUCHED} First deploy it from its own target without "
        "`protected`, or remove it with `readyup down`."
    )


def require_confirmation(context: Context, is_protected: bool, verb: str = "remove") -> None:
    if is_protected and not context.caller.has_confirmed:
        raise ProtectedError(
            f"{context.project} is protected. {NOTHING_TOUCHED} To {verb} it, pass --yes, or in "
            "Python yes=True."
        )


def _find_owners(
    backend: Backend, context: Context, ledger: LedgerView, replicas: Sequence[Replica]
) -> list[Owner]:
    """Return the deployment's owners, from the ledger or else from labels.

    A label cannot be updated, so it is used only where the ledger has no newer information.
    """
    state = ledger.state
    if labelled := _owners_from_labels(
        [it.labels.get(OWNER_LABEL, "") for it in ledger.conflicts(replicas)]
    ):
        return labelled
    if state.owner and (state.current or replicas):
        return [state.owner]
    if replicas:
        return _owners_from_labels([replica.labels.get(OWNER_LABEL, "") for replica in replicas])
    volumes = [it for it in backend.resources.resources(context.project) if it.kind == "volume"]
    if volumes and state.owner:
        return [state.owner]
    return _owners_from_labels([volume.owner for volume in volumes])


def _services(
    owners: list[Owner], ledger: LedgerView, replicas: Sequence[Replica]
) -> Collection[str]:
    running = {replica.service for replica in replicas if replica.digest}
    names = running or {*(ledger.current.services if ledger.current else ())}
    names.update(name for owner in owners for name in owner.services)
    return without_system(names)


def _owners_from_labels(labels: list[str]) -> list[Owner]:
    return list(filter(None, map(Owner.from_label, sorted(set(labels)))))


def _shares_target(owner: Owner, caller: Caller, command: str) -> bool:
    # --host identifies the machine directly, so it is accepted for any owner. The exception is a
    # deploy, which would also apply its own target settings.
    by_address = not caller.target and command != "deploy"
    return not owner.has_named_target or owner.target == caller.target or by_address


def _require_same_source(
    context: Context, command: str, owners: list[Owner], services: Collection[str]
) -> None:
    """Raise if the caller's file seems to be a different project with the same name."""
    folder, files = context.caller.source()
    same = any((owner.folder, owner.files) == (folder, files) for owner in owners)
    if not folder or same or not services:
        return
    named = set(context.caller.services())
    # If no folder is on record, a file that is too broken to name any service may be the right one.
    if not named.isdisjoint(services) or not (named or any(it.folder for it in owners)):
        return
    source = next((listed(it.files) or it.folder for it in owners if it.folder), "another file")
    alternative = (
        "To replace the deployed project, pass --replace."
        if command == "deploy"
        else f"If you mean the deployed project, pass -p {context.project} and no -f."
    )
    raise OwnershipError(
        f"{context.project} here was deployed from {one_line(source)}, and has "
        f"{one_line(listed(sorted(services)))}. This file has none of those services, so it seems "
        f"to be another project of the same name. {NOTHING_TOUCHED} Give this project a different "
        f"name with -p or `name:`. {alternative}"
    )
