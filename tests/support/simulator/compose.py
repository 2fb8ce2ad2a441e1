"""What Docker Compose does to a simulated engine, as far as readyup has to deal with it."""

from contextlib import suppress

from support.simulator.backends import PROJECT
from support.simulator.errors import ApiError

PREFIX = "com.docker.compose."
NETWORK = f"{PROJECT}_default"


class Compose:
    """Runs an operator's file on one machine. Its changes are not checked against the promises."""

    def __init__(self, operator, machine=0):
        self._operator, self._world = operator, operator.world
        self.engine = self._world.machines[machine].engine

    def up(self, *names, numbers=(1,), start=True, one_off=False):
        """Replace the containers of these services, or of all, with Compose's own."""
        with self._acting():
            if NETWORK not in self.engine.networks:
                self.engine.request("POST", "/networks/create", {"Name": NETWORK, "Labels": {}})
            for name in names or self._operator.file["services"]:
                replaced = [] if one_off else self._labelled(name)
                inherited = {
                    it["Destination"]: it.get("Name") for old in replaced for it, _ in old.mounts
                }
                self._remove(replaced)
                for number in numbers:
                    created = self._create(name, number, one_off, inherited)
                    if start:
                        self.engine.request("POST", f"/containers/{created}/start")
        self._world.pass_time(1)

    def remove(self, containers):
        with self._acting():
            self._remove(containers)

    def _remove(self, containers):
        for it in containers:
            self.engine.request("DELETE", f"/containers/{it.id}", query={"force": True})

    def each(self, verb):
        """Start or stop every container that has the project's labels."""
        with self._acting():
            for it in self._labelled():
                with suppress(ApiError):
                    self.engine.request("POST", f"/containers/{it.id}/{verb}")

    def containers(self, service=None):
        return [it for it in self._labelled(service) if not it.service]

    def ps(self):
        """Return all that an adoption has to put back."""
        return {
            it.id: (it.name, it.running, it.policy, sorted(it.networks)) for it in self.containers()
        }

    def _labelled(self, service=None):
        found = (it for it in self.engine.containers.values() if f"{PREFIX}oneoff" in it.labels)
        return [it for it in found if service in (None, it.labels[f"{PREFIX}service"])]

    def _create(self, name, number, one_off, inherited):
        service = self._operator.file["services"][name]
        labels = {"project": PROJECT, "service": name, "oneoff": str(one_off)}
        labels["container-number"] = str(number)
        labels["depends_on"] = ",".join(f"{it}:x:false" for it in service.get("depends_on", ()))
        mounts = []
        for source, _, target in (it.rpartition(":") for it in service.get("volumes", ())):
            if source.startswith("."):
                source = f"/srv{source[1:]}"
            elif source and not source.startswith("/"):
                source = f"{PROJECT}_{source}"
            mounts.append({"Type": "volume", "Source": source, "Target": target})
        # A container that replaces another gets its anonymous volumes.
        mounts = [it for it in mounts if it["Source"] or it["Target"] not in inherited]
        for target in inherited.keys() - {it["Target"] for it in mounts}:
            mounts.append({"Type": "volume", "Source": inherited[target], "Target": target})
        ports = (it.split(":") for it in service.get("ports", ()))
        body = {
            "Image": service["image"],
            "Cmd": service["command"],
            "Env": [f"{key}={value}" for key, value in service.get("environment", {}).items()],
            "Labels": {PREFIX + key: value for key, value in labels.items()},
            "NetworkingConfig": {"EndpointsConfig": {NETWORK: {"Aliases": [name]}}},
            "HostConfig": {
                "Mounts": mounts,
                "PortBindings": {f"{inner}/tcp": [{"HostPort": outer}] for outer, inner in ports},
                "RestartPolicy": {"Name": service.get("restart", "no"), "MaximumRetryCount": 0},
            },
        }
        own = f"{PROJECT}-{name}-{'run' if one_off else number}"
        query = {"name": own if one_off else service.get("container_name", own)}
        return self.engine.request("POST", "/containers/create", body, query)["Id"]

    def _acting(self):
        return self._world.changing_from_outside(self.engine)
