"""A common interface for raw API requests to the real Docker engine and to the simulated one."""

import json
import uuid
from contextlib import suppress

from support.simulator.engine import ApiError, Engine
from support.simulator.scheduler import Scheduler
from support.standins import PYTHON_IMAGE
from support.waiting import wait_for


class RawEngine:
    """Base class with helpers for Engine API requests.

    Everything that it creates has `labels`. An error response is raised as `ApiError`.
    """

    def __init__(self, project, binds):
        self.labels, self._project, self._binds = {"readyup.project": project}, project, binds

    def name(self, suffix=None):
        return f"{self._project}-{suffix or uuid.uuid4().hex[:8]}"

    def get(self, path, **query):
        return self.request("GET", path, None, query)

    def post(self, path, body=None, **query):
        return self.request("POST", path, body, query)

    def delete(self, path, **query):
        return self.request("DELETE", path, None, query)

    def volume(self, name=None, **labels):
        body = {"Name": name or self.name(), "Labels": self.labels | labels}
        return self.post("/volumes/create", body)["Name"]

    def network(self, name=None, **labels):
        body = {"Name": name or self.name(), "CheckDuplicate": True, "Labels": self.labels | labels}
        self.post("/networks/create", body)
        return body["Name"]

    def mount(self, source=None, target="/data", **labels):
        """Return an entry for Mounts. With no source, the volume is anonymous."""
        options = {"Labels": self.labels | labels}
        mount = {"Type": "volume", "Target": target, "VolumeOptions": options}
        return mount | ({"Source": source} if source else {})

    def create(
        self, *steps, name=None, image=PYTHON_IMAGE, network=None, aliases=None, labels=(), **host
    ):
        """Return the id of a container that takes the steps of `agent_program.py`."""
        body = {
            "Image": image,
            "Cmd": ["python3", "/agent/program.py", *steps],
            "Env": [],
            "Labels": self.labels | dict(labels),
            "ExposedPorts": {port: {} for port in host.get("PortBindings", ())},
            "HostConfig": {"Init": True, "NetworkMode": network or "bridge", **host},
            "NetworkingConfig": {
                "EndpointsConfig": {network: {"Aliases": aliases}} if network else {}
            },
        }
        body["HostConfig"]["Binds"] = [*self._binds, *host.get("Binds", ())]
        return self.post("/containers/create", body, name=name or self.name())["Id"]

    def run(self, *steps, **options):
        container = self.create(*steps, **options)
        self.post(f"/containers/{container}/start")
        return container

    def inspect(self, container):
        return self.get(f"/containers/{container}/json")

    def state(self, container):
        return self.inspect(container)["State"]

    def endpoints(self, container):
        return self.inspect(container)["NetworkSettings"]["Networks"]

    def volume_at(self, container, target="/data"):
        [name] = (
            m["Name"] for m in self.inspect(container)["Mounts"] if m["Destination"] == target
        )
        return name

    def listed(self, kind, filters=(), **query):
        """Return the ids of the project's containers, or the names of its networks or volumes."""
        filters = dict(filters)
        filters["label"] = [f"readyup.project={self._project}", *filters.get("label", ())]
        if kind == "containers":
            return {it["Id"] for it in self.get("/containers/json", filters=filters, **query)}
        found = self.get(f"/{kind}", filters=filters)
        return {it["Name"] for it in (found["Volumes"] if kind == "volumes" else found)}


class RealEngine(RawEngine):
    """Sends requests to this machine's engine. `project` cleans up afterwards, by its label."""

    def __init__(self, project):
        super().__init__(project.name, [f"{project.dir}/agent:/agent:ro"])
        self._api, self.image = project.engine.api, project.image
        self._unlabelled = []

    def request(self, method, path, body, query):
        params = {k: json.dumps(v) if isinstance(v, dict | bool) else v for k, v in query.items()}
        url = f"{self._api.base_url}/v{self._api.api_version}{path}"
        response = self._api.request(method, url, json=body, params=params, timeout=100)
        if response.status_code >= 400:
            raise ApiError(response.status_code, response.json()["message"])
        return response.json() if response.content else None

    def image_with_volume(self, path):
        return self.image(f"VOLUME {path}")

    def create(self, *steps, **options):
        container = super().create(*steps, **options)
        self._unlabelled += [m["Name"] for m in self.inspect(container)["Mounts"] if "Name" in m]
        return container

    def until(self, condition):
        return wait_for(condition, 60)

    def close(self):
        """Remove the containers, and the unlabelled volumes from an image or from Binds."""
        for container in self.listed("containers", all=True):
            self.delete(f"/containers/{container}", force=True)
        for name in self._unlabelled:
            with suppress(ApiError):
                self.delete(f"/volumes/{name}")


class SimulatedEngine(RawEngine):
    """Sends requests to the simulator's in-memory engine."""

    def __init__(self):
        super().__init__("shop", [])
        self._scheduler = Scheduler()
        self._engine = Engine("local", self._scheduler)
        self._engine.add_image(PYTHON_IMAGE)

    def request(self, method, path, body, query):
        # Copy through JSON, so that the test and the engine share no mutable objects.
        answer = self._engine.request(method, path, json.loads(json.dumps(body)), query)
        return json.loads(json.dumps(answer))

    def image_with_volume(self, path):
        self._engine.add_image(name := self.name(), [path])
        return name

    def until(self, condition):
        assert self._scheduler.run(60, condition), f"Waited 60s for {condition.__qualname__}"
