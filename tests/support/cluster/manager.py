"""The process that starts and removes a cluster: `python -m support.cluster.manager DIR OWNER`.

It prints `up` and closes its output, or prints why the cluster did not start. It removes the
cluster on SIGTERM, or when the process with the id OWNER ends for any reason.
"""

import json
import os
import select
import signal
import socket
import subprocess
import sys
import traceback
from functools import partial
from pathlib import Path

from support.cluster import PROGRAMS, Cluster, volumes
from support.cluster.port_proxy import PortProxy
from support.private_engine import enter_network
from support.standins import PYTHON_IMAGE, REDIS_IMAGE
from support.waiting import wait_for


def run_cluster(folder, owner):
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    owner_ended = os.pidfd_open(owner)
    api, registry = (socket.create_server(("127.0.0.1", 0)) for _ in range(2))
    with _start_node(folder, registry.getsockname()[1]) as node:
        try:
            first_process = int(node.stdout.readline())
            network = f"/proc/{first_process}/ns/net"
            info = {"manager": os.getpid(), "node": first_process}
            for name, listener, port in (("api", api, 6443), ("registry", registry, None)):
                info[name] = listener.getsockname()[1]
                PortProxy(listener, partial(_connect, network, port or info[name]))
            (folder / "cluster.json").write_text(json.dumps(info))
            _set_up_cluster(Cluster(folder))
        except Exception:
            print(traceback.format_exc(), _log_tails(folder), flush=True)
            return
        print("up", flush=True)
        log = os.open(folder / "log/manager.log", os.O_WRONLY | os.O_CREAT)
        for stream in (1, 2):
            os.dup2(log, stream)
        select.select([owner_ended], [], [])


def _start_node(folder, registry_port):
    save = ["docker", "save", "--output", folder / "images.tar", PYTHON_IMAGE, REDIS_IMAGE]
    subprocess.run(save, check=True, timeout=120)
    (folder / "log").mkdir()
    with (folder / "log/node.log").open("w") as log:
        return subprocess.Popen(
            ["bash", Path(__file__).with_name("node.sh"), folder, PROGRAMS, str(registry_port)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            # No proxy setting or cloud variable reaches the components.
            env={},
            start_new_session=True,
        )


def _connect(network, port):
    # The proxy serves each connection in its own thread.
    enter_network(network)
    return socket.create_connection(("127.0.0.1", port))


def _set_up_cluster(cluster):
    def node_is_schedulable():
        node = api.get("nodes/node1")
        return node and not node["spec"].get("taints") and _is_ready(node)

    api = cluster.api
    volumes.start_provisioner(api, cluster.dir / "volumes")
    wait_for(node_is_schedulable, 120)
    wait_for(lambda: api.within("default").get("serviceaccounts/default"), 120, "the controllers")


def _is_ready(node):
    return any(
        (it["type"], it["status"]) == ("Ready", "True") for it in node["status"]["conditions"]
    )


def _log_tails(folder):
    logs = sorted((folder / "log").iterdir())
    return "".join(f"\n--- {log.name}\n{log.read_text(errors='replace')[-1500:]}" for log in logs)


if __name__ == "__main__":
    run_cluster(Path(sys.argv[1]), int(sys.argv[2]))
