"""What is checked of a resolved request before anything is touched."""

from __future__ import annotations

from readyup.supervisor.errors import ConfigError, ReadyupError, UnavailableError
from readyup.supervisor.model.replica import Resource
from readyup.supervisor.operations.requests import Aim
from readyup.supervisor.planner.baseline import Baseline
from readyup.supervisor.planner.data_warnings import handed_over
from readyup.supervisor.reconcile.session import Session
from readyup.supervisor.store import config as store
from readyup.supervisor.util.text import one_line


def require_every_host(session: Session) -> None:
    """What runs on a silent host is unknown, so a deploy could neither replace it nor undo that.

    Call it right after a look. A host counts as silent until the next look has reached it.
    """
    if silent := session.context.provider.silent():
        remedy = "Nothing was touched. If a host is gone for good, run `readyup forget HOST`."
        raise UnavailableError("\n".join([*(f"{why}." for why in silent.values()), remedy]))


def preflight(session: Session, aim: Aim, *, quietly: bool = False) -> list[Resource]:
    """Check what the deploy relies on and cannot make. Return what it must make."""
    context = session.context
    url = store.outside_url(aim.spec)
    if url and any(service.uses_store for service in aim.services):
        try:
            session.observer.store.ping(url=url)
        except ReadyupError as error:
            raise UnavailableError(
                context.masker.mask(f"{url}: {error} Nothing was launched; check store.url.")
            ) from error
    warn = (lambda text: None) if quietly else context.warn
    return context.provider.missing(aim.spec, aim.services, warn)


def refuse_shared_data(aim: Aim, base: Baseline) -> None:
    """A service that takes over another's data must not start while that one is left running."""
    if aim.owner:
        holders = [replica for replica in base.replicas if aim.is_orphan(replica.service)]
    else:
        holders = [replica for replica in base.unknown if aim.leaves_alone(replica.service)]
    for replica, use in handed_over(aim.spec, aim.services, holders, base.replicas):
        flag = " --replace" if replica in base.unknown else ""
        raise ConfigError(
            f"{use.slot.service} would write to {use.source} beside {one_line(replica.name)}, "
            "which would be left running. Nothing was touched. If its service has left the file, "
            f"`readyup deploy{flag}` removes it."
        )
