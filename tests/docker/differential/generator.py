"""Makes a project of 2 to 6 services, and an update of it, from a seed.

No project has to win a race in order to start: a service that needs another at its start either
waits for it or has a restart policy. One thing is left to luck, as it is in real projects: whether
a replaced server gets its old address, which a client may have resolved only once.
"""

import random
from dataclasses import replace

from .model import (
    COMPLETED,
    HEALTHY,
    STARTED,
    Broken,
    Case,
    Job,
    Link,
    Server,
    exits_until_served,
    of_type,
)

UPDATES = ("one service", "several services", "a job only", "add", "remove", "nothing")
_POLICIES = ("always", "unless-stopped", "on-failure")


def generate(seed):
    rng = random.Random(seed)
    [kind] = rng.choices(UPDATES, weights=(5, 6, 3, 2, 2, 1))
    builder = _Builder(rng)
    builder.add_server()
    if kind == "a job only":
        rng.choice([builder.add_migration, builder.add_one_shot])()
    size = rng.randint(2, 6)
    if kind in ("add", "remove"):
        smaller = builder.grow_to(max(size - 1, 2))
        builder.add_client()
        larger = builder.services
        return Case(kind, smaller, larger) if kind == "add" else Case(kind, larger, smaller)
    before = builder.grow_to(size)
    return Case(kind, before, _next_versions(before, _pick_changed(rng, kind, before)))


def _pick_changed(rng, kind, services):
    servers, jobs = ([it.name for it in of_type(type_, services)] for type_ in (Server, Job))
    if kind == "one service":
        return [rng.choice(servers)]
    if kind == "a job only":
        return [rng.choice(jobs)]
    if kind == "several services":
        names = servers + jobs
        return rng.sample(names, rng.randint(min(2, len(names)), len(names)))
    return []


def _next_versions(services, changed):
    """Raise these services' versions. A new server needs the newest migration of its job."""
    after = dict(services)
    for name in changed:
        links = tuple(
            replace(link, schema=2) if link.schema and link.service in changed else link
            for link in services[name].links
        )
        after[name] = replace(services[name], version=2, links=links)
    return after


class _Builder:
    """Adds random services to a project. Each uses only earlier ones, so there is no cycle."""

    def __init__(self, rng):
        self._rng = rng
        self.services = {}

    def grow_to(self, size):
        while room := max(size - len(self.services), 0):
            weights = {
                self.add_client: 8,
                self.add_server: 1,
                self.add_migration: 4 if room > 1 else 0,
                self.add_one_shot: 1,
                self.add_broken: 1 if len(self.services) > 1 else 0,
            }
            self._rng.choices(list(weights), list(weights.values()))[0]()
        return dict(self.services)

    def add_server(self, *links, reads=()):
        name = self._name("app")
        locks_file = self._chance(0.15)
        is_singleton = locks_file or any(link.call == "lock" for link in links)
        replicas = 2 if not is_singleton and self._chance(0.2) else 1
        # With several replicas, a check of the service's name could be answered by any of them.
        check = self._rng.choice([None, "localhost", name if replicas == 1 else "localhost"])
        exposes_port = self._chance(0.5 if check else 0.8)
        server = Server(
            name,
            links=links,
            check=check,
            exposes_port=exposes_port,
            # With neither a check nor a port, no tool can tell when a slow server has started.
            is_slow=bool(check or exposes_port) and self._chance(0.3),
            replicas=replicas,
            locks_file=locks_file,
            has_volume=self._chance(0.25),
            reads=reads,
        )
        has_policy = exits_until_served(server) or self._chance(0.4)
        self._put(replace(server, restart=self._rng.choice(_POLICIES) if has_policy else None))

    def add_client(self):
        servers = of_type(Server, self.services)
        upstreams = self._rng.sample(servers, min(len(servers), self._rng.choice([1, 1, 2])))
        self.add_server(*map(self._link_to, upstreams))

    def add_migration(self):
        """Add a job, and a server that waits for it."""
        job = self._add_job()
        link = self._depend(Link(job.name, schema=1), COMPLETED)
        self.add_server(link, reads=() if job.links else (job.name,))

    def add_one_shot(self):
        """Add a job that nothing waits for."""
        job = self._add_job()
        if not job.links:
            reader = self._rng.choice(of_type(Server, self.services))
            self._put(replace(reader, reads=(*reader.reads, job.name)))

    def add_broken(self):
        condition = self._rng.choice([STARTED, HEALTHY, COMPLETED])
        has_check = condition == HEALTHY
        broken = Broken(self._name("broken"), has_check and self._chance(0.5), has_check)
        dependent = self._rng.choice(of_type(Server, self.services))
        link = Link(broken.name, condition=condition, required=False)
        self._put(broken)
        self._put(replace(dependent, links=(*dependent.links, link)))

    def _add_job(self):
        job = Job(self._name("job"), from_mount=self._chance(0.5))
        servers = of_type(Server, self.services)
        servers = [it for it in servers if it.replicas == 1 and not exits_until_served(it)]
        if servers and self._chance(0.6):
            server = self._rng.choice(servers)
            condition = HEALTHY if server.check and self._chance(0.8) else STARTED
            job = replace(job, links=(Link(server.name, "connect", condition),))
        policy = "on-failure" if exits_until_served(job) else self._rng.choice([None, "no"])
        return self._put(replace(job, restart=policy))

    def _link_to(self, server):
        # Compose gives up on a dependency that exits, and one that exits has no lasting address.
        is_steady = not exits_until_served(server)
        healthy = [HEALTHY] * 2 if is_steady and server.check else []
        conditions = {
            "request": [None, STARTED, *healthy],
            "connect": [None, None, STARTED, *healthy],
            "resolve": [STARTED, *healthy] if is_steady else [],
            "cache": healthy,
            "lock": [None, *healthy] if self._can_lock(server) else [],
        }
        call = self._rng.choice([call for call, possible in conditions.items() if possible])
        link = Link(server.name, call, by_container_name=self._chance(0.15))
        condition = self._rng.choice(conditions[call])
        link = self._depend(link, condition) if condition else link
        return replace(link, restart=True) if call == "cache" else link

    def _can_lock(self, server):
        links = (link for service in self.services.values() for link in service.links)
        is_taken = any(link.call == "lock" and link.service == server.name for link in links)
        return server.replicas == 1 and not is_taken

    def _depend(self, link, condition):
        required, restart = not self._chance(0.15), self._chance(0.25)
        return replace(link, condition=condition, required=required, restart=restart)

    def _name(self, prefix):
        return f"{prefix}{len(self.services) + 1}"

    def _put(self, service):
        self.services[service.name] = service
        return service

    def _chance(self, probability):
        return self._rng.random() < probability
