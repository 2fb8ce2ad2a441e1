"""The in-memory engine running in real time, with the ports, files and execs that clients need."""

import io
import shutil
import tarfile
import threading
import time

from support.ports import free_port
from support.simulator.engine import ApiError, Engine
from support.simulator.live_execs import Exec
from support.simulator.live_files import Files
from support.simulator.live_programs import LiveRun, can_run

API_VERSION = "1.41"


class Timer:
    """A real-time timer for the engine.

    Hold `lock` to use the engine. The lock is notified whenever something has happened.
    """

    def __init__(self):
        self.lock = threading.Condition()

    def now(self):
        return time.time()

    def later(self, seconds, callback):
        def fire():
            with self.lock:
                callback()

        timer = threading.Timer(seconds, fire)
        timer.daemon = True
        timer.start()

    def note_activity(self):
        self.lock.notify_all()


class LiveEngine(Engine):
    """A simulated engine for real clients.

    It supports one project's store, which runs as a real process of `redis_binary`.
    """

    def __init__(self, folder, redis_binary):
        super().__init__("local", Timer())
        self.lock, self.files = self._timer.lock, Files(folder)
        self.redis_binary, self.store_port = redis_binary, free_port()
        self._execs = {}
        self.subscribers.append(self._clean_up_after_exit)

    def close(self):
        with self.lock:
            for container in list(self.containers.values()):
                self._delete_container(container, None, {"force": True})

    def resolve(self, client, name):
        """Return the running container that has this alias on one of `client`'s networks."""
        for other in self.containers.values():
            shared = (it for network, it in other.networks.items() if network in client.networks)
            if other.running and any(name in (it["Aliases"] or ()) for it in shared):
                return other
        return None

    def _new_run(self, container, exit):
        return LiveRun(self, container, self._timer, exit)

    def _clean_up_after_exit(self, action, container):
        if action == "die":
            container.run.close()
            for it in self._execs.values():
                if it.container is container:
                    it.kill()

    def _get_version(self, body, query):
        return {"ApiVersion": API_VERSION}

    def _post_containers(self, body, query):
        # docker-py leaves out what readyup always sends.
        given = {key: value for key, value in body.items() if value is not None}
        defaults = {"Env": [], "Labels": {}, "NetworkingConfig": {"EndpointsConfig": {}}}
        return super()._post_containers(defaults | given, {"name": self._new_id()[:12]} | query)

    def _post_container_start(self, container, body, query):
        if not can_run(container):
            raise ApiError(501, f"the simulator cannot run {container.config.get('Cmd')}")
        super()._post_container_start(container, body, query)

    def _get_container_json(self, it, body, query):
        found = super()._get_container_json(it, body, query)
        found["NetworkSettings"]["Ports"] = {
            f"{port}/tcp": [{"HostIp": "127.0.0.1", "HostPort": str(outside)}]
            for port, outside in (it.run.published if it.running else {}).items()
        }
        return found

    def _put_container_archive(self, container, body, query):
        with tarfile.open(fileobj=io.BytesIO(body)) as archive:
            for entry in archive:
                path = self.files.path(container, f"{query['path']}/{entry.name}")
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(archive.extractfile(entry).read())

    def _delete_volume(self, volume, body, query):
        super()._delete_volume(volume, body, query)
        shutil.rmtree(self.files.of_volume(volume))

    def _post_container_exec(self, container, body, query):
        if not container.running:
            raise ApiError(409, f"Container {container.id} is not running")
        self._execs[new := self._new_id()] = Exec(container, body, self.files)
        return {"Id": new}

    def find_container(self, reference):
        return self._find_container(reference)

    def find_exec(self, reference):
        if reference not in self._execs:
            raise ApiError(404, f"No such exec instance: {reference}")
        return self._execs[reference]
