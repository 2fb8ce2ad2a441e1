"""Decides which services are active, from profiles and from the names that the user gave."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from readyup.supervisor.compose.problems import Spot, suggest
from readyup.supervisor.compose.tree import INVALID, Map, Place, section

NAMESPACES = ("network_mode", "ipc", "pid", "uts")


def add_implied_dependencies(service: Map) -> None:
    """A service depends on those whose name, namespace or volumes it borrows."""
    for name, restart, place in list(_borrowed(service)):
        if not isinstance(service.get("depends_on"), Map):
            service.put("depends_on", Map(), place)
        if name not in service["depends_on"]:
            dependency = Map()
            dependency.put("restart", restart, place)
            service["depends_on"].put(name, dependency, place)


def select(services: Map, profiles: Sequence[str], named: Sequence[str], spot: Spot) -> set[str]:
    enabled_profiles = set(profiles)
    for name in named:
        if name not in services:
            fix = suggest(name, services, "the services are " + ", ".join(sorted(services)[:20]))
            spot.error(f"there is no service {{}}; {fix}", name)
        else:
            enabled_profiles.update(_profiles(services, name))
    enabled = {
        name
        for name in services
        if not (own := _profiles(services, name))
        or "*" in enabled_profiles
        or not enabled_profiles.isdisjoint(own)
    }
    _warn_of_unknown_profiles(services, profiles, spot)
    return _with_dependencies(services, named, enabled) if named else enabled


def _borrowed(service: Map) -> Iterator[tuple[str, bool, Place]]:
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


def _warn_of_unknown_profiles(services: Map, profiles: Sequence[str], spot: Spot) -> None:
    known = {profile for name in services for profile in _profiles(services, name)}
    for profile in profiles:
        if profile not in known and profile not in ("*", ""):
            fix = suggest(profile, sorted(known), "check its spelling")
            spot.warn(f"no service has the profile {profile[:100]!r}; {fix}")


def _with_dependencies(services: Map, named: Sequence[str], enabled: set[str]) -> set[str]:
    chosen: set[str] = set()
    waiting = list(named)
    while waiting:
        name = waiting.pop()
        if name in enabled and name not in chosen:
            chosen.add(name)
            waiting += section(section(services, name), "depends_on")
    return chosen
