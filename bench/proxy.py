"""Measures the proxy under wrk: failed requests through many updates, and throughput."""

import json
import socket
import statistics
import subprocess
import time
import urllib.request
from contextlib import contextmanager
from typing import NamedTuple

from bench.common import (
    CHECK,
    PROXY_IMAGE,
    PYTHON_IMAGE,
    ROOT,
    agent,
    alternate,
    engine,
    median_and_range,
    paired,
    setting,
    stack,
)

UPDATES = setting("UPDATES", 50)
SECONDS = setting("SECONDS", 10)
CONNECTIONS = setting("CONNECTIONS", 32)
# wrk stops by itself after this many seconds for each update, even if the benchmark is killed.
MAX_UPDATE_SECONDS = 60
MIN_THROUGHPUT_RATIO = 0.9

# It takes 50 ms for an answer, so each connection nearly always has a request in flight. It has no
# graceful shutdown.
SERVER = """\
import http.server, os, time
class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    def do_GET(self):
        time.sleep(0.05)
        body = os.environ["VERSION"].encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
    def log_message(self, *arguments):
        pass
http.server.ThreadingHTTPServer.request_queue_size = 256
http.server.ThreadingHTTPServer(("", 8000), Handler).serve_forever()
"""
# Without `maxconn`, HAProxy sizes its tables by the limit on open files, which can be a billion.
HAPROXY_START = """\
global
  maxconn 1000
defaults
  mode http
  timeout connect 2s
  timeout client 1m
  timeout server 1m
listen web
  bind :8000
"""
# As a replica, HAProxy answers so fast that the proxy in front of it sets the rate.
FAST_SERVER = HAPROXY_START + "  http-request return content-type text/plain string ok\n"
REPORT_SCRIPT = """\
function done(summary)
  local errors = summary.errors
  local broken = errors.connect + errors.read + errors.write + errors.timeout
  io.write(string.format("[%d, %d, %d, %d]\\n", summary.requests, errors.status, broken,
    summary.duration))
end
"""


class Load(NamedTuple):
    """What wrk counted."""

    answered: int
    # Answers with a status of 400 or more.
    error_answers: int
    # Connections that were refused or cut, and answers that came too late.
    socket_errors: int
    microseconds: int

    @property
    def failed(self):
        return self.error_answers + self.socket_errors

    def __str__(self):
        return f"{self.failed} of {self.answered + self.socket_errors}"


@contextmanager
def wrk(project, network, port, seconds):
    """Run wrk against the loopback address of a network mode. Yield its container."""
    script = project.dir / "report.lua"
    script.write_text(REPORT_SCRIPT)
    options = ["--threads=1", f"--connections={CONNECTIONS}", f"--duration={seconds}s"]
    options += ["--timeout=10s", "--script=/report.lua"]
    container = engine().containers.run(
        PYTHON_IMAGE,
        ["/wrk/wrk", *options, f"http://127.0.0.1:{port}/"],
        environment={"LD_LIBRARY_PATH": "/wrk"},
        volumes=[f"{(ROOT / '.tools/wrk').resolve()}:/wrk:ro", f"{script}:/report.lua:ro"],
        network_mode=network,
        tty=True,  # Without a terminal, wrk would print nothing until it ends.
        detach=True,
    )
    try:
        yield container
    finally:
        container.remove(force=True)


def load_of(container):
    if container.wait(timeout=SECONDS + 60)["StatusCode"]:
        raise RuntimeError(f"wrk failed:\n{container.logs().decode()}")
    return Load(*json.loads(container.logs().splitlines()[-1]))


def wait_until(condition, what):
    deadline = time.monotonic() + 30
    while not condition():
        if time.monotonic() > deadline:
            raise RuntimeError(f"Waited 30 s for {what}")
        time.sleep(0.05)


def version_at(port):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://127.0.0.1:{port}/", timeout=10) as response:
        return int(response.read())


def updates_under_load(deploy):
    """Return what wrk counted while `deploy` made the updates. Both tools get the same file."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]

    def services(version):
        own = {"environment": {"VERSION": str(version)}, "ports": [f"127.0.0.1:{port}:8000"]}
        own["x-readyup"] = {"ready": {"http": 8000}, "proxy": True}
        return {"api": agent(SERVER) | own}

    with stack(services(0)) as project:
        deploy(project)
        with wrk(project, "host", port, UPDATES * MAX_UPDATE_SECONDS) as load:
            wait_until(lambda: b"connections" in load.logs(), "wrk to start")
            for version in range(1, UPDATES + 1):
                project.write(services(version))
                deploy(project)
                if version_at(port) != version:
                    raise RuntimeError(f"Version {version} does not serve after its deploy")
            # This fails if wrk has ended early.
            load.kill("SIGINT")
            return load_of(load)


def updates():
    ours = updates_under_load(lambda project: project.readyup("deploy"))
    theirs = updates_under_load(lambda project: project.compose("up", "--wait"))
    met = "met" if ours.answered and not ours.failed else "MISSED"
    work = f"Failed requests in {UPDATES} updates under wrk"
    print(f"{work}: readyup {ours}; Compose {theirs}; none: {met}", flush=True)


def haproxy_command(configuration):
    return ["sh", "-c", 'printf %s "$0" >own.cfg && exec haproxy -W -db -f own.cfg', configuration]


@contextmanager
def minimal_proxy(replicas):
    """Yield a container of the same image, with the least configuration that balances."""
    networks = [it.attrs["NetworkSettings"]["Networks"] for it in replicas]
    (network,) = networks[0]
    servers = [f"  server s{n} {it[network]['IPAddress']}:8000\n" for n, it in enumerate(networks)]
    command = haproxy_command(HAPROXY_START + "".join(servers))
    container = engine().containers.run(PROXY_IMAGE, command, network=network, detach=True)
    try:
        wait_until(lambda: container.exec_run(CHECK[1:]).exit_code == 0, "the minimal proxy")
        yield container
    finally:
        container.remove(force=True)


def throughput():
    command = haproxy_command(FAST_SERVER)
    api = agent(replicas=2, interval=None) | {
        "image": PROXY_IMAGE,
        "command": [word.replace("$", "$$") for word in command],
        "x-readyup": {"ready": {"http": 8000}, "proxy": True},
    }
    with stack({"api": api}) as project:
        project.readyup("deploy")

        def containers(service):
            labels = [f"readyup.project={project.name}", f"readyup.service={service}"]
            return engine().containers.list(filters={"label": labels})

        def rate(proxy):
            # In the proxy's own network, so that the engine's port forwarding is not measured.
            with wrk(project, f"container:{proxy.id}", 8000, SECONDS) as container:
                load = load_of(container)
            if load.failed:
                raise RuntimeError(f"{load} requests failed")
            return load.answered / load.microseconds * 1000

        (ours,) = containers("readyup-proxy-api")
        with minimal_proxy(containers("api")) as theirs:
            rates = alternate({"ours": lambda: rate(ours), "theirs": lambda: rate(theirs)})
    ratios = [mine / other for mine, other in paired(rates["ours"], rates["theirs"])]
    met = "met" if statistics.median(ratios) >= MIN_THROUGHPUT_RATIO else "MISSED"
    print(
        f"Thousands of requests a second: readyup {median_and_range(rates['ours'])}; "
        f"minimal HAProxy {median_and_range(rates['theirs'])}; ratio {median_and_range(ratios)}; "
        f"at least {MIN_THROUGHPUT_RATIO}: {met}",
        flush=True,
    )


def main():
    subprocess.run([ROOT / "scripts/install-wrk"], check=True, timeout=900)
    updates()
    throughput()
