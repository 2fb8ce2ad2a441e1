"""Names the features that a generated case exercises."""

from .generator import UPDATES
from .model import (
    COMPLETED,
    HEALTHY,
    STARTED,
    Broken,
    Job,
    Server,
    of_type,
)


def features(case):
    """Return, for every feature, whether the case has it."""
    services = case.before | case.after
    servers, jobs = of_type(Server, services), of_type(Job, services)
    links = [link for service in services.values() for link in service.links]
    changed = {name for name, it in case.after.items() if case.before.get(name, it) != it}
    new_servers = [server for server in servers if server.name in changed]
    # A writable mount is reason enough to stop the old container first, which hides other needs.
    stateless = {it.name for it in new_servers if not it.has_volume and not it.locks_file}
    new_jobs = [job for job in jobs if job.name in changed]
    # A replaced client starts afresh, so only one that stays can hold something stale.
    links_to_new = [
        link
        for server in servers
        for link in server.links
        if server.name not in changed and link.service in stateless
    ]
    awaited = {link.service for link in links if link.condition == COMPLETED}
    broken = {service.name for service in of_type(Broken, services)}
    found = {
        "an optional dependency that works": (
            not link.required and link.service not in broken for link in links
        ),
        "an optional dependency that fails": (
            link.service in broken and link.condition != STARTED for link in links
        ),
        "restart: true, for a cached answer": (link.call == "cache" for link in links_to_new),
        "an upstream that was resolved once": (
            link.call == "resolve" and not link.restart for link in links_to_new
        ),
        "a container's name as a host": (link.by_container_name for link in links_to_new),
        "a job that writes to a volume": (not job.links for job in jobs),
        "a job that writes to a server": (job.links for job in jobs),
        "a job that nothing waits for": (job.name not in awaited for job in jobs),
        "a new migration in the environment": (not job.from_mount for job in new_jobs),
        "a new migration in a bind mount, and no other change": (
            job.from_mount and changed == {job.name} for job in new_jobs
        ),
        "a check of localhost": (server.check == "localhost" for server in new_servers),
        "a check of its own name, on a slow starter": (
            it.check == it.name and it.is_slow and not it.exposes_port and it.name in stateless
            for it in servers
        ),
        "a singleton that locks a file": (server.locks_file for server in new_servers),
        "a singleton that locks a service": (
            link.call == "lock" and link.service not in changed and server.name in stateless
            for server in new_servers
            for link in server.links
        ),
        "several replicas": (server.replicas > 1 for server in new_servers),
        "a client with no depends_on that exits until a slow server is up": (
            link.call in ("connect", "lock")
            and not link.condition
            and services[link.service].is_slow
            for service in case.before.values()
            for link in service.links
        ),
    }
    for condition in (STARTED, HEALTHY, COMPLETED):
        found[condition] = [it.condition == condition and it.required for it in links]
    for policy in ("always", "unless-stopped", "on-failure"):
        found[f"restart: {policy}"] = [it.restart == policy for it in servers + jobs]
    for kind in UPDATES:
        found[f"update: {kind}"] = [case.kind == kind]
    return {feature: any(examples) for feature, examples in found.items()}
