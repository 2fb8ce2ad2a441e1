"""The baseline, or "floor": starts containers with bare docker-py, and checks and records nothing.

It runs in a process that has already started, so it measures only the engine's own time.
"""

import http.client
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial

import docker

from bench.common import PYTHON_IMAGE, SERVER, TIMEOUT

# More starts at once only queue inside the engine.
_MAX_PARALLEL_STARTS = 12


def floor(stages, *, url=None, healthcheck=None):
    """Return the seconds to create a network and get each stage's servers answering, in order.

    A `healthcheck` is not waited for, but the engine has the work of running it.
    """
    environment = {"DOCKER_HOST": url} if url else None
    name = f"bench{uuid.uuid4().hex[:8]}"
    with closing(
        docker.from_env(max_pool_size=_MAX_PARALLEL_STARTS, environment=environment)
    ) as client:
        start = partial(_start, client.api, name, healthcheck)
        began = time.perf_counter()
        network = client.networks.create(name)
        try:
            with ThreadPoolExecutor(_MAX_PARALLEL_STARTS) as pool:
                for size in stages:
                    for address in pool.map(lambda _: start(), range(size)):
                        _wait_for_http(address, began + TIMEOUT)
            return time.perf_counter() - began
        finally:
            containers = client.api.containers(all=True, filters={"label": name})
            with ThreadPoolExecutor(_MAX_PARALLEL_STARTS) as pool:
                list(pool.map(lambda it: client.api.remove_container(it, force=True), containers))
            network.remove()


def _start(api, name, healthcheck):
    host = api.create_host_config(network_mode=name, init=True)
    command = ["python3", "-c", SERVER]
    container = api.create_container(
        PYTHON_IMAGE, command, labels=[name], host_config=host, healthcheck=healthcheck
    )
    api.start(container)
    return api.inspect_container(container)["NetworkSettings"]["Networks"][name]["IPAddress"]


def _wait_for_http(address, deadline):
    while time.perf_counter() < deadline:
        with suppress(OSError), closing(http.client.HTTPConnection(address, 8000, timeout=5)) as it:
            it.request("GET", "/")
            if it.getresponse().status == 200:
                return
        time.sleep(0.02)
    raise RuntimeError(f"The floor's server at {address} never answered")
