"""The daemon's Prometheus metrics and its health endpoint."""

from __future__ import annotations

import re
import socket
import socketserver
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, get_args

from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from readyup.supervisor.daemon.loop import Vitals
from readyup.supervisor.errors import ConfigError, UnavailableError
from readyup.supervisor.events import Event, Failure, Reason, Refilled

_HEALTH_PATHS = ("/health", "/healthz")
_MOST_CLIENTS = 32
_HOST = re.compile(r"[A-Za-z0-9._-]*|\[[A-Za-z0-9:.%_-]+\]")


def parse_listen(text: str) -> tuple[str, int]:
    """A port alone means loopback."""
    host, _, port = text.rpartition(":")
    if not re.fullmatch(r"[0-9]{1,5}", port) or int(port) > 65535 or not _HOST.fullmatch(host):
        raise ConfigError(f"--listen: {text!r} is not HOST:PORT; write it like 127.0.0.1:9464")
    return host.strip("[]") or "127.0.0.1", int(port)


class Metrics(Collector):
    def __init__(self, project: str, vitals: Vitals, stuck_after: float) -> None:
        self._project, self._vitals, self._stuck_after = project, vitals, stuck_after
        self.registry = CollectorRegistry()
        # First, so that the counters it starts are in the same scrape.
        self.registry.register(self)
        self._failures = Counter(
            "readyup_failures",
            "Replicas that failed.",
            ["project", "service", "reason"],
            registry=self.registry,
        )
        self._replacements = Counter(
            "readyup_replacements",
            "Replicas made to refill a slot.",
            ["project", "service"],
            registry=self.registry,
        )
        ProcessCollector(registry=self.registry)

    def count(self, event: Event) -> None:
        if isinstance(event, Failure):
            self._failures.labels(self._project, event.service, event.reason).inc()
        elif isinstance(event, Refilled):
            self._replacements.labels(self._project, event.service).inc()

    @property
    def stuck(self) -> bool:
        return time.monotonic() - self._vitals.beat > self._stuck_after

    def collect(self) -> Iterator[Metric]:
        vitals = self._vitals
        for service in vitals.services:
            # A counter that first appears at 1 shows no increase.
            self._replacements.labels(self._project, service)
            for reason in get_args(Reason):
                self._failures.labels(self._project, service, reason)
        own = {
            "daemon_on_duty": ("1 if this daemon heals, 0 if it stands by.", vitals.on_duty),
            "engine_up": ("Whether the engine answered the last look.", vitals.engine_up),
            "revision": ("The revision that is kept running.", vitals.revision),
            "loop_age_seconds": ("Time since the loop came round.", time.monotonic() - vitals.beat),
        }
        for name, (text, value) in own.items():
            gauge = GaugeMetricFamily(f"readyup_{name}", text, labels=["project"])
            gauge.add_metric([self._project], value)
            yield gauge
        passes = CounterMetricFamily(
            "readyup_loop_passes", "Rounds of the loop.", labels=["project"]
        )
        passes.add_metric([self._project], vitals.passes)
        yield passes
        texts = {
            "desired": "Replicas that the revision wants.",
            "ready": "Replicas that are ready or have completed.",
            "looping": "Slots in a crash loop.",
        }
        for index, (name, text) in enumerate(texts.items()):
            gauge = GaugeMetricFamily(
                f"readyup_replicas_{name}", text, labels=["project", "service"]
            )
            for service, numbers in vitals.services.items():
                gauge.add_metric([self._project, service], numbers[index])
            yield gauge
        tasks = GaugeMetricFamily(
            "readyup_tasks", "Tasks that wait or run.", labels=["project", "service", "state"]
        )
        for service, load in vitals.loads.items():
            tasks.add_metric([self._project, service, "queued"], load.queued)
            tasks.add_metric([self._project, service, "running"], load.running)
        yield tasks


class Server(ThreadingHTTPServer):
    def __init__(self, address: tuple[str, int], metrics: Metrics) -> None:
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        self.metrics = metrics
        self._clients = threading.BoundedSemaphore(_MOST_CLIENTS)
        try:
            super().__init__(address, _Handler)
        except OSError as error:
            where = f"{address[0]}:{address[1]}"
            raise UnavailableError(f"Cannot listen on {where}: {error.strerror}.") from error
        threading.Thread(target=self.serve_forever, name="metrics", daemon=True).start()

    @property
    def address(self) -> str:
        host, port = self.socket.getsockname()[:2]
        return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"

    def server_bind(self) -> None:
        # The HTTP server's own looks up this machine's name, which can take seconds.
        socketserver.TCPServer.server_bind(self)

    def verify_request(self, request: object, client_address: object) -> bool:
        return self._clients.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            with suppress(OSError):
                super().finish_request(request, client_address)
        finally:
            self._clients.release()

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 5

    def do_GET(self) -> None:
        path, metrics = self.path.partition("?")[0], self.server.metrics
        if path == "/metrics":
            self._answer(200, generate_latest(metrics.registry), CONTENT_TYPE_LATEST)
        elif path not in _HEALTH_PATHS:
            self._answer(404, b"Try /metrics or /health.\n")
        elif metrics.stuck:
            self._answer(503, b"the loop is stuck\n")
        else:
            self._answer(200, b"ok\n")

    def _answer(self, status: int, body: bytes, kind: str = "text/plain") -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *arguments: object) -> None:
        """Scrapes are not news."""
