"""Clients of a Service, which connect from the node's network as a pod's would."""

import http.client
import json
import socket
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from support.private_engine import enter_network
from support.waiting import wait_for

_PAUSE, _MAX_SECONDS = 0.02, 1800


def service_address(project, name):
    spec = project.api.get(f"services/{name}")["spec"]
    return spec["clusterIP"], spec["ports"][0]["port"]


class OpenRequest:
    """A request that has begun, and that stays open until `finish`."""

    def __init__(self, cluster, address):
        def connect():
            enter_network(cluster.network)
            return socket.create_connection(address, timeout=30)

        with ThreadPoolExecutor(1) as thread:
            self._socket = thread.submit(connect).result()
        self._socket.sendall(b"GET / HTTP/1.0\r\n")

    def finish(self):
        """Return the JSON of the answer."""
        with self._socket, self._socket.makefile("rb") as answer:
            self._socket.sendall(b"\r\n")
            return json.loads(answer.read().partition(b"\r\n\r\n")[2])

    def close(self):
        self._socket.close()


class Load:
    """Sends one request after another, each on a new connection, until it is closed."""

    def __init__(self, cluster, address):
        self.failures, self.versions = [], Counter()
        self._latest = []
        self._closed = threading.Event()
        network = cluster.network
        self._thread = threading.Thread(target=self._run, args=(network, address), daemon=True)
        self._thread.start()

    def wait_for_only(self, version):
        """Wait until that version has answered twenty further requests in a row."""
        self._latest = []
        wait_for(lambda: self._latest[-20:] == [version] * 20, 60, f"answers of {version} only")

    def close(self):
        self._closed.set()
        self._thread.join(60)

    def _run(self, network, address):
        enter_network(network)
        deadline = time.monotonic() + _MAX_SECONDS
        while not self._closed.wait(_PAUSE) and time.monotonic() < deadline:
            connection = http.client.HTTPConnection(*address, timeout=30)
            try:
                connection.request("GET", "/")
                version = json.load(connection.getresponse())["version"]
            except (OSError, ValueError, http.client.HTTPException) as error:
                self.failures.append(f"{time.strftime('%X')} {error!r}")
            else:
                self.versions[version] += 1
                self._latest.append(version)
            finally:
                connection.close()
