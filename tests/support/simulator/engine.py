"""A Docker engine in memory. It answers the requests that readyup makes of the HTTP API.

Its `timer` must provide `now()`, `later(seconds, callback)` and `note_activity()`.
"""

import hashlib
import itertools
import math
from collections import deque
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from urllib.parse import unquote

from readyup.supervisor.model.replica import HOLD_NETWORK
from support.simulator.errors import ApiError
from support.simulator.images import ImageStore, new_image
from support.simulator.programs import Run

_ZERO_TIME = "0001-01-01T00:00:00Z"
_ANY_ADDRESS = "0.0.0.0"


@dataclass(eq=False)
class Storage:
    """A volume, or a folder of the machine."""

    name: str
    labels: dict = field(default_factory=dict)
    anonymous: bool = False
    files: set = field(default_factory=set)


@dataclass(eq=False)
class Container:
    """The state of one simulated container."""

    id: str
    name: str
    config: dict
    host_config: dict
    created: float
    # The id of its image.
    image: str = ""
    # Each is (its entry under Mounts, its storage).
    mounts: list = field(default_factory=list)
    # The anonymous volumes that were created for it. One that it mounts by name is not included.
    own_volumes: list = field(default_factory=list)
    networks: dict = field(default_factory=dict)
    status: str = "created"
    exit_code: int = 0
    error: str = ""
    started_at: str = _ZERO_TIME
    finished_at: str = _ZERO_TIME
    restarts: int = 0
    stopped_by_user: bool = False
    run: Run | None = None
    log: list = field(default_factory=list)
    # For a proxy: its configuration, and how often that was written.
    file: str = ""
    writes: int = 0

    @property
    def labels(self):
        return self.config["Labels"]

    @property
    def service(self):
        return self.labels.get("readyup.service")

    @property
    def running(self):
        return self.status == "running"

    @property
    def active(self):
        """Whether Docker lists it as running. A restarting one does, with no port or address."""
        return self.status in ("running", "restarting")

    @property
    def policy(self):
        return self.host_config["RestartPolicy"]["Name"]

    @property
    def writable(self):
        """Its writable storage by mount path, except the agent kit's volume."""
        own = ((it["Destination"], storage) for it, storage in self.mounts if it["RW"])
        return {path: storage for path, storage in own if "readyup.kit" not in storage.labels}

    @property
    def host_ports(self):
        """The fixed host ports that it publishes, each as (address, number, protocol)."""
        return [
            (it.get("HostIp") or _ANY_ADDRESS, it["HostPort"], port.partition("/")[2] or "tcp")
            for port, found in (self.host_config.get("PortBindings") or {}).items()
            for it in found
            if it.get("HostPort") not in (None, "", "0")
        ]

    @property
    def addresses(self):
        return [it["IPAddress"] for it in self.networks.values() if it["IPAddress"]]

    def variable(self, name):
        prefix = f"{name}="
        variables = self.config.get("Env", ())
        return next((it[len(prefix) :] for it in variables if it.startswith(prefix)), None)

    def storage_at(self, path):
        under = (it for at, it in self.writable.items() if f"{path}/".startswith(f"{at}/"))
        return next(under, None)


class Engine:
    """The containers, networks, volumes and images of one simulated Docker engine."""

    def __init__(self, name, timer):
        self.name, self._timer = name, timer
        self.containers, self.networks, self.volumes, self.folders = {}, {}, {}, {}
        self.images = ImageStore(lambda: {it.image for it in self.containers.values()})
        # Each is called with the action and its container, volume or network, before it is done.
        self.before_change = []
        # Each is called with the action and the container.
        self.subscribers = []
        # The names of the open gates, for the programs' step `gate`.
        self.gates = set()
        # The starts, signals and exits that it still remembers.
        self.past_events = deque(maxlen=256)
        self._numbers, self._subnets = itertools.count(1), itertools.count()

    def add_image(self, name, volumes=(), version=""):
        """Give `name` to an image, as a user's build would. Each `version` is another image."""
        return self.images.add(name, new_image(name + version, volumes))

    def request(self, method, path, body=None, query=None):
        kind, *rest = path.strip("/").split("/")
        if kind == "images" and method == "DELETE":
            return self.images.delete(unquote("/".join(rest)), query or {})
        if kind == "images" and len(rest) > 1:
            rest = ["/".join(rest[:-1]), rest[-1]]
        if rest in ([], ["json"], ["create"]):
            return getattr(self, f"_{method.lower()}_{kind}")(body, query or {})
        if rest[0] == HOLD_NETWORK:
            return self._change_unknown_network(*rest, self._find_container(body["Container"]))
        found = getattr(self, f"_find_{kind[:-1]}")(unquote(rest[0]))
        verb = "_".join([method.lower(), kind[:-1], *rest[1:]])
        return getattr(self, f"_{verb}")(found, body, query or {})

    def _get_info(self, body, query):
        return {"OSType": "linux", "Architecture": "x86_64", "LoggingDriver": "json-file"}

    # Events that no request causes

    def end(self, container, code):
        """Make a container's program exit. The restart policy applies unless a user stopped it."""
        container.run.ended = True
        self._release_addresses(container)
        container.exit_code, container.finished_at = code, self._timestamp()
        wanted = container.policy in ("always", "unless-stopped")
        max_retries = container.host_config["RestartPolicy"].get("MaximumRetryCount") or math.inf
        again = wanted or (
            container.policy == "on-failure" and code and container.restarts < max_retries
        )
        container.status = "restarting" if again and not container.stopped_by_user else "exited"
        if container.status == "restarting":
            pause = min(0.1 * 2**container.restarts, 60)
            container.restarts += 1
            self._timer.later(pause, partial(self._restart, container))
        self._publish_event("die", container)
        if container.host_config.get("AutoRemove"):
            self.containers.pop(container.id, None)

    def stop_from_outside(self, container):
        """Stop a container as `docker stop` does. A test agent exits with 0 at SIGTERM."""
        container.stopped_by_user = True
        self._record_event("kill", container, signal="15")
        self.end(container, 0)

    def _restart(self, container):
        if container.status == "restarting" and container.id in self.containers:
            self._start_by_policy(container)

    def _start_by_policy(self, container):
        try:
            self._require_networks_and_ports(container)
        except ApiError:
            container.status = "exited"
            self._timer.note_activity()
        else:
            self._start_program(container)

    def power_off(self):
        self.past_events.clear()
        for container in self.containers.values():
            if container.active:
                container.run.ended, container.status, container.exit_code = True, "exited", 255
                container.finished_at = self._timestamp()
                self._release_addresses(container)

    def power_on(self):
        for container in self.containers.values():
            wanted = container.policy != "no" and not container.stopped_by_user
            if container.status == "exited" and (wanted or container.policy == "always"):
                container.stopped_by_user = False
                self._start_by_policy(container)

    def replace_file(self, container, text):
        self._call_change_hooks("configure", container)
        container.file, container.writes = text, container.writes + 1

    def resolve(self, name):
        """Return the running containers that have this alias."""
        return [
            it
            for it in self.containers.values()
            if it.running and any(name in (end["Aliases"] or ()) for end in it.networks.values())
        ]

    def at_address(self, address):
        for container in self.containers.values():
            if container.running and any(
                it["IPAddress"] == address for it in container.networks.values()
            ):
                return container
        return None

    # Containers

    def _find_container(self, reference):
        if reference in self.containers:
            return self.containers[reference]
        for container in self.containers.values():
            if container.name == reference:
                return container
        raise ApiError(404, f"No such container: {reference}")

    def _get_containers(self, body, query):
        return [
            {
                "Id": it.id,
                "Names": [f"/{it.name}"],
                "Command": " ".join(it.config.get("Cmd") or ()),
                "NetworkSettings": {"Networks": dict(it.networks)},
                "ImageID": it.image,
                "Labels": it.labels,
                "State": it.status,
                "Created": it.created,
                "Mounts": [entry for entry, _ in it.mounts],
            }
            for it in self.containers.values()
            if matches(it.labels, query) and (query.get("all") or it.active)
        ]

    def _post_containers(self, body, query):
        image, host = self._find_image(body["Image"]), dict(body["HostConfig"])
        self._require_free_name(query["name"])
        host.setdefault("RestartPolicy", {"Name": "no", "MaximumRetryCount": 0})
        config = {**body, "Volumes": image["Config"]["Volumes"]}
        container = Container(self._new_id(), query["name"], config, host, self._timer.now())
        container.image = image["Id"]
        self._call_change_hooks("create", container)
        for bind in host.get("Binds") or ():
            source, target, options = bind.split(":")
            self._mount(container, source, target, "ro" not in options.split(","))
        for it in host.get("Mounts") or ():
            if it["Type"] == "tmpfs":
                entry = {"Type": "tmpfs", "Source": "", "Destination": it["Target"]}
                container.mounts.append((entry | {"RW": not it.get("ReadOnly")}, Storage("tmpfs")))
            else:
                labels = it.get("VolumeOptions", {}).get("Labels", {})
                self._mount(
                    container, it.get("Source"), it["Target"], not it.get("ReadOnly"), labels
                )
        taken = {*(it["Destination"] for it, _ in container.mounts), *host.get("Tmpfs", ())}
        for path in sorted(image["Config"]["Volumes"].keys() - taken):
            self._mount(container, None, path, True)
        for name, endpoint in body["NetworkingConfig"]["EndpointsConfig"].items():
            self._attach(container, name, endpoint)
        self.containers[container.id] = container
        self._publish_event("create", container)
        return {"Id": container.id}

    def _mount(self, container, source, target, writable, labels=()):
        entry = {"Destination": target, "RW": writable}
        if source and source.startswith("/"):
            storage = self.folders.setdefault(source, Storage(source))
            entry |= {"Type": "bind", "Source": source}
        else:
            name = source or self._new_id()
            storage = self.volumes.get(name) or self._add_volume(name, dict(labels), not source)
            if not source:
                container.own_volumes.append(storage)
            entry |= {"Type": "volume", "Name": name, "Source": f"/var/lib/docker/volumes/{name}"}
        container.mounts.append((entry, storage))

    def _get_container_json(self, it, body, query):
        return {
            "Id": it.id,
            "Name": f"/{it.name}",
            "Image": it.config["Image"],
            "Config": it.config,
            "HostConfig": it.host_config,
            "RestartCount": it.restarts,
            "State": {
                "Status": it.status,
                "ExitCode": it.exit_code,
                "Error": it.error,
                "StartedAt": it.started_at,
                "FinishedAt": it.finished_at,
            },
            "Mounts": [entry for entry, _ in it.mounts],
            "NetworkSettings": {"Networks": {k: dict(v) for k, v in it.networks.items()}},
        }

    def _get_container_logs(self, container, body, query):
        return list(container.log)

    def _put_container_archive(self, container, body, query):
        """Ignore the upload, because no simulated program reads a file."""

    def _post_container_start(self, container, body, query):
        if container.active:
            return
        self._require_networks_and_ports(container)
        self._call_change_hooks("start", container)
        container.restarts, container.stopped_by_user = 0, False
        self._start_program(container)

    def _require_networks_and_ports(self, container):
        """Raise if a network is missing or a port is taken, and record the error in the state."""
        try:
            for name, endpoint in container.networks.items():
                if endpoint["NetworkID"] not in ("", self._find_network(name)["Id"]):
                    raise ApiError(404, f"network {endpoint['NetworkID']} not found")
            for port in container.host_ports:
                self._require_free_port(*port)
        except ApiError as error:
            container.error, container.exit_code = str(error), container.exit_code or 128
            raise

    def _require_free_port(self, address, number, protocol):
        taken = (port for it in self.containers.values() if it.running for port in it.host_ports)
        for theirs, *rest in taken:
            if rest == [number, protocol] and (
                theirs == address or _ANY_ADDRESS in (theirs, address)
            ):
                message = f"Bind for {address}:{number} failed: port is already allocated"
                raise ApiError(500, message)

    def _start_program(self, container):
        for name, endpoint in container.networks.items():
            endpoint |= self._join(name)
        container.status, container.exit_code, container.started_at = (
            "running",
            0,
            self._timestamp(),
        )
        container.error = ""
        container.run = self._new_run(container, partial(self.end, container))
        self._publish_event("start", container)

    def _new_run(self, container, exit):
        timer = self._timer
        return Run(container, timer, exit, timer.note_activity, self.resolve, self.gates)

    def _post_container_stop(self, container, body, query):
        # A test agent exits with 0 at SIGTERM.
        self._stop(container, 0)

    def _post_container_kill(self, container, body, query):
        if not container.active:
            raise ApiError(409, f"Container {container.id} is not running")
        self._stop(container, 137)

    def _stop(self, container, code):
        if container.active:
            self._call_change_hooks("stop", container)
            container.stopped_by_user = True
            self._record_event("kill", container, signal="9" if code else "15")
            self.end(container, code if container.running else container.exit_code)

    def _post_container_rename(self, container, body, query):
        if query["name"] == container.name:
            raise ApiError(400, "Renaming a container with the same name as its current name")
        self._require_free_name(query["name"])
        self._call_change_hooks("rename", container)
        container.name = query["name"]
        self._publish_event("rename", container)

    def _require_free_name(self, name):
        if any(it.name == name for it in self.containers.values()):
            raise ApiError(409, f'Conflict. The container name "/{name}" is already in use')

    def _post_container_update(self, container, body, query):
        self._call_change_hooks("update", container)
        container.host_config = container.host_config | body
        self._publish_event("update", container)

    def _delete_container(self, container, body, query):
        if container.active and not query.get("force"):
            raise ApiError(409, f"You cannot remove a {container.status} container {container.id}")
        self._stop(container, 137)
        self._call_change_hooks("remove", container)
        self.containers.pop(container.id, None)
        for storage in container.own_volumes if query.get("v") else ():
            if not self._in_use(storage):
                self._delete_volume(storage, None, {})
        self._publish_event("destroy", container)

    # Networks

    def _find_network(self, reference):
        if reference in self.networks:
            return self.networks[reference]
        for network in self.networks.values():
            if network["Id"] == reference:
                return network
        raise ApiError(404, f"network {reference} not found")

    def _get_networks(self, body, query):
        return [it for it in self.networks.values() if matches(it["Labels"], query)]

    def _post_networks(self, body, query):
        if body["Name"] in self.networks:
            raise ApiError(409, f"network with name {body['Name']} already exists")
        prefix = f"172.30.{next(self._subnets) % 256}"
        ipam = {"Config": [{"Subnet": f"{prefix}.0/24", "Gateway": f"{prefix}.1"}]}
        network = {"Driver": "bridge", **body, "IPAM": ipam, "Id": self._new_id()}
        self._call_change_hooks("create network", network)
        self.networks[body["Name"]] = network
        return {"Id": network["Id"]}

    def _get_network(self, network, body, query):
        members = self._addresses_on(network["Name"]).items()
        return network | {"Containers": {id_: {"IPv4Address": f"{it}/24"} for id_, it in members}}

    def _addresses_on(self, name):
        found = {id_: it.networks.get(name, {}) for id_, it in self.containers.items()}
        return {id_: it["IPAddress"] for id_, it in found.items() if it.get("IPAddress")}

    def _join(self, name):
        """Return a running container's fields for a network. It gets the lowest free address."""
        network, taken = self.networks[name], self._addresses_on(name).values()
        prefix = network["IPAM"]["Config"][0]["Gateway"].removesuffix("1")
        free = (f"{prefix}{n}" for n in range(2, 255) if f"{prefix}{n}" not in taken)
        return {"NetworkID": network["Id"], "IPAddress": next(free)}

    def _release_addresses(self, container):
        for endpoint in container.networks.values():
            endpoint["IPAddress"] = ""

    def _delete_network(self, network, body, query):
        if any(it.running and network["Name"] in it.networks for it in self.containers.values()):
            raise ApiError(
                403, f"error while removing network: {network['Name']} has active endpoints"
            )
        self._call_change_hooks("delete network", network)
        del self.networks[network["Name"]]

    def _post_network_connect(self, network, body, query):
        container = self._find_container(body["Container"])
        if container.running and network["Name"] in container.networks:
            raise ApiError(403, f"endpoint with name {container.name} already exists in network")
        self._call_change_hooks("connect", container)
        # A stopped container keeps its existing endpoint, and the request still succeeds.
        if network["Name"] not in container.networks:
            self._attach(container, network["Name"], body.get("EndpointConfig") or {})

    def _post_network_disconnect(self, network, body, query):
        container = self._find_container(body["Container"])
        if network["Name"] not in container.networks:
            raise ApiError(500, f"container {container.id} is not connected to the network")
        self._call_change_hooks("disconnect", container)
        del container.networks[network["Name"]]

    def _change_unknown_network(self, name, verb, container):
        """Docker lets a stopped container join a network that does not exist, and leave it."""
        if container.active:
            raise ApiError(404, f"network {name} not found")
        network = {"Name": name}
        change = {
            "connect": self._post_network_connect,
            "disconnect": self._post_network_disconnect,
        }
        change[verb](network, {"Container": container.id}, {})

    def _attach(self, container, name, endpoint):
        fields = self._join(name) if container.running else {"NetworkID": "", "IPAddress": ""}
        container.networks[name] = {"Aliases": endpoint.get("Aliases"), **fields}

    # Volumes

    def _find_volume(self, name):
        if name not in self.volumes:
            raise ApiError(404, f"get {name}: no such volume")
        return self.volumes[name]

    def _get_volumes(self, body, query):
        found = [it for it in self.volumes.values() if matches(it.labels, query)]
        if dangling := query.get("filters", {}).get("dangling"):
            found = [it for it in found if self._in_use(it) != (dangling[0] in ("true", "1"))]
        return {"Volumes": [self._get_volume(it, None, {}) for it in found]}

    def _post_volumes(self, body, query):
        # An existing volume is returned unchanged, with its old labels.
        volume = self.volumes.get(body["Name"])
        volume = volume or self._add_volume(body["Name"], body.get("Labels") or {}, False)
        return self._get_volume(volume, None, {})

    def _add_volume(self, name, labels, anonymous):
        volume = Storage(name, labels, anonymous)
        self._call_change_hooks("create volume", volume)
        self.volumes[name] = volume
        return volume

    def _get_volume(self, volume, body, query):
        return {"Name": volume.name, "Labels": volume.labels or None, "Driver": "local"}

    def _delete_volume(self, volume, body, query):
        if self._in_use(volume):
            raise ApiError(409, f"remove {volume.name}: volume is in use")
        self._call_change_hooks("delete volume", volume)
        del self.volumes[volume.name]

    def _in_use(self, storage):
        return any(storage is it for c in self.containers.values() for _, it in c.mounts)

    # Images

    def _find_image(self, reference):
        return self.images.describe(self.images.find(reference))

    def _get_images(self, body, query):
        return [] if query.get("filters") else [*map(self.images.describe, self.images.by_id)]

    def _post_images(self, body, query):
        return self.images.pull(query["fromImage"], query["tag"])

    def _post_image_tag(self, image, body, query):
        self.images.tag(f"{query['repo']}:{query['tag']}", image["Id"])

    def _get_image_get(self, image, body, query):
        # readyup asks for this only after a host has failed to pull.
        raise ApiError(500, "the simulated engine cannot export images")

    def _get_image_json(self, image, body, query):
        return image

    def _new_id(self):
        return hashlib.sha256(f"{self.name} {next(self._numbers)}".encode()).hexdigest()

    def _timestamp(self):
        return datetime.fromtimestamp(self._timer.now(), UTC).isoformat(timespec="microseconds")

    def _call_change_hooks(self, action, subject):
        self._timer.note_activity()
        is_placeholder = "readyup.placeholder" in getattr(subject, "labels", ())
        for hook in () if is_placeholder else self.before_change:
            hook(action, subject)

    def _record_event(self, action, container, **attributes):
        actor, time = {"ID": container.id, "Attributes": attributes}, self._timer.now() * 1e9
        self.past_events.append({"Action": action, "Actor": actor, "timeNano": time})

    def _get_events(self, body, query):
        """Return a container's past events. A stream of new ones is for `subscribers`."""
        [container], since = query["filters"]["container"], float(query["since"]) * 1e9 - 1000
        own = (it for it in self.past_events if it["Actor"]["ID"] == container)
        found = [it for it in own if it["timeNano"] >= since]
        # Time may not have passed since the run before this one ended.
        starts = [index for index, it in enumerate(found) if it["Action"] == "start"]
        return found[max(starts, default=0) :]

    def _publish_event(self, action, container):
        if action in ("start", "die"):
            self._record_event(action, container)
        self._timer.note_activity()
        for subscriber in list(self.subscribers):
            subscriber(action, container)


def matches(labels, query):
    for wanted in query.get("filters", {}).get("label", ()):
        key, equals, value = wanted.partition("=")
        if key not in labels or (equals and labels[key] != value):
            return False
    return True
