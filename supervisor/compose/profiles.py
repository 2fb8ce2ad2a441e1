"""Decides which services are active, from profiles and from the names that the user gave."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from readyup.supervisor.compose.problems import Cursor, suggest
from readyup.supervisor.compose.tree import INVALID, Map, Place, section

NAMESPACES = ("network_mode", "ipc", "pid", "uts")


def add_implied_dependencies(service: Map) -> None:
    """Add to `depends_on` the services named in `links`, `volumes_from` or a shared namespace."""
    for name, restart, place in list(_implied_dependencies(service)):
        if not isinstance(service.get("depends_on"), Map):
            service.put("depends_on", Map(), place)
        if name not in service["depends_on"]:
            dependency = Map()
            dependency.put("restart", restart, place)
            service["depends_on"].put(name, dependency, place)


def select(
    services: Map, profiles: Sequence[str], named: Sequence[str], cursor: Cursor
) -> set[str]:
    enabled_profiles = set(profiles)
    for name in named:
        if name not in services:
            fix = suggest(name, services, "the services are " + ", ".join(sorted(services)[:20]))
            cursor.error(f"there is no service {{}}; {fix}", name)
        else:
            enabled_profiles.update(_profiles(services, name))
    enabled = {
        name
        for name in services
        if not (own := _profiles(services, name))
        or "*" in enabled_profiles
        or not enabled_profiles.isdisjoint(own)
    }
    _warn_of_unknown_profiles(services, profiles, cursor)
    return _with_dependencies(services, named, enabled) if named else enabled


def _implied_dependencies(service: Map) -> Iterator[tuple[str, bool, Place]]:
    links = section(service, "links")
    for link in links:
        yield link.partition(":")[0], True, links.places[link]
    for key in NAMESPACES:
        mode = service.get(key, INVALID)
        if mode is not INVALID and mode.startswith("service:"):
            yield mode.removeprefix("service:"), True, service.places[key]
    sources = section(service, "volumes_from")
    for source in sources:
        if not source.startswith("container:"):
            yield source.partition(":")[0], False, sources.places[source]


def _profiles(services: Map, name: str) -> Map:
    return section(section(services, name), "profiles")


def _warn_of_unknown_profiles(services: Map, profiles: Sequence[str], cursor: Cursor) -> None:
    known = {profile for name in services for profile in _profiles(services, name)}
    for profile in profiles:
        if profile not in known and profile not in ("*", ""):
            fix = suggest(profile, sorted(known), "check its spelling")
            cursor.warn(f"no service has the profile {profile[:100]!r}; {fix}")


def _with_dependencies(services: Map, named: Sequence[str], enabled: set[str]) -> set[str]:
    chosen: set[str] = set()
    waiting = list(named)
    while waiting:
        name = waiting.pop()
        if name in enabled and name not in chosen:
            chosen.add(name)
            waiting += section(section(services, name), "depends_on")
    return chosen
