"""Finds the providers that other packages install."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from readyup.supervisor.errors import ConfigError
from readyup.supervisor.util.log import get_logger

if TYPE_CHECKING:
    from pydantic import BaseModel

    from readyup.supervisor.backend.contract import Backend
    from readyup.supervisor.state.targets import Target

ENTRY_POINT_GROUP = "readyup.providers"

log = get_logger(__name__)


@dataclass(frozen=True)
class Provider:
    """A provider plugin: the object that an entry point refers to.

    A target selects it by giving the entry point's name as its `provider`.
    """

    # Validates the target's keys in the file. It must accept the key `provider`.
    settings: type[BaseModel]
    open_backend: Callable[[Target], Backend]


def installed_providers() -> list[str]:
    from importlib.metadata import entry_points

    return sorted(entry_points(group=ENTRY_POINT_GROUP).names)


def load_provider(name: str) -> Provider | None:
    """Import an installed provider. Return None if there is none of that name."""
    from importlib.metadata import entry_points

    from pydantic import BaseModel

    found = {it.value: it for it in entry_points(group=ENTRY_POINT_GROUP, name=name)}
    if not found:
        return None
    if len(found) > 1:
        both = " and ".join(sorted(found))
        raise ConfigError(f"The provider {name} is installed twice, as {both}; uninstall one.")
    [(path, entry_point)] = found.items()
    try:
        provider = entry_point.load()
    except (Exception, SystemExit) as error:
        log.debug("cannot load the provider %s", name, exc_info=error)
        why = f"{type(error).__name__}: {error}"
        raise ConfigError(f"The provider {name} cannot be loaded from {path}: {why}") from error
    if not isinstance(provider, Provider):
        raise ConfigError(f"The provider {name} is broken: {path} is not a {__name__}.Provider.")
    if not (isinstance(provider.settings, type) and issubclass(provider.settings, BaseModel)):
        raise ConfigError(f"The provider {name} is broken: its settings are not a pydantic model.")
    return provider
