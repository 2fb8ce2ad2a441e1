"""The daemon's Prometheus metrics and its health endpoint."""

from __future__ import annotations

import re
import socket
import socketserver
import threading
import time
from collections.abc import Iterator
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

from readyup.supervisor.daemon.stats import DaemonStats
from readyup.supervisor.errors import ConfigError, UnavailableError
from readyup.supervisor.events import Event, Failure, Reason, Refilled
from readyup.supervisor.util.log import ignoring
from readyup.supervisor.util.workers import Workers

_HEALTH_PATHS = ("/health", "/healthz")
_MAX_CLIENTS = 32
_CLOSE_TIMEOUT = 0.1
_HOST = re.compile(r"[A-Za-z0-9._-]*|\[[A-Za-z0-9:.%_-]+\]")


def parse_listen(text: str) -> tuple[str, int]:
    """Parse the value of --listen into a host and a port. A port alone means loopback."""
    host, _, port = text.rpartition(":")
    if not re.fullmatch(r"[0-9]{1,5}", port) or int(port) > 65535 or not _HOST.fullmatch(host):
        raise ConfigError(f"--listen: {text!r} is not HOST:PORT; write it like 127.0.0.1:9464")
    return host.strip("[]") or "127.0.0.1", int(port)


class Metrics(Collector):
    """The daemon's Prometheus collector. It counts events, and reads `DaemonStats`."""

    def __init__(self, project: str, stats: DaemonStats, stuck_after: float) -> None:
        self._project, self._stats, self._stuck_after = project, stats, stuck_after
        self.registry = CollectorRegistry()
        # Registered first, so that the counters which `collect` initializes appear in the same
        # scrape.
        self.registry.register(self)
        self._failures = Counter(
            "readyup_failures",
            "Replicas that failed.",
            ["project", "service", "reason"],
            registry=self.registry,
        )
        self._replacements = Counter(
            "readyup_replacements",
            "Replicas created to refill a slot.",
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
    def problem(self) -> str | None:
        """Why the daemon is not healthy, if it is not."""
        if self._stats.failure:
            return "a thread has failed"
        is_stuck = time.monotonic() - self._stats.last_heartbeat > self._stuck_after
        return "the loop is stuck" if is_stuck else None

    def collect(self) -> Iterator[Metric]:
        stats = self._stats
        for service in stats.services:
            # Initialize the counters to 0. Prometheus sees no increase in a counter that first
            # appears at 1.
            self._replacements.labels(self._project, service)
            for reason in get_args(Reason):
                self._failures.labels(self._project, service, reason)
        gauges = {
            "daemon_on_duty": ("1 if this daemon heals, 0 if it stands by.", stats.is_leader),
            "engine_up": ("Whether the engine responded to the last check.", stats.engine_up),
            "revision": ("The revision that is kept running.", stats.revision),
            "loop_age_seconds": (
                "Time since the loop's last pass.",
                time.monotonic() - stats.last_heartbeat,
            ),
        }
        for name, (text, value) in gauges.items():
            gauge = GaugeMetricFamily(f"readyup_{name}", text, labels=["project"])
            gauge.add_metric([self._project], value)
            yield gauge
        passes = CounterMetricFamily(
            "readyup_loop_passes", "Passes of the loop.", labels=["project"]
        )
        passes.add_metric([self._project], stats.passes)
        yield passes
        descriptions = {
            "desired": "Replicas that the revision wants.",
            "ready": "Replicas that are ready or have completed.",
            "looping": "Slots in a crash loop.",
        }
        for index, (name, text) in enumerate(descriptions.items()):
            gauge = GaugeMetricFamily(
                f"readyup_replicas_{name}", text, labels=["project", "service"]
            )
            for service, numbers in stats.services.items():
                gauge.add_metric([self._project, service], numbers[index])
            yield gauge
        tasks = GaugeMetricFamily(
            "readyup_tasks",
            "Tasks that are queued or running.",
            labels=["project", "service", "state"],
        )
        for service, load in stats.loads.items():
            tasks.add_metric([self._project, service, "queued"], load.queued)
            tasks.add_metric([self._project, service, "running"], load.running)
        yield tasks
        yield from self._traffic_metrics()
        yield from self._schedule_metrics()

    def _schedule_metrics(self) -> Iterator[Metric]:
        descriptions = {
            "last_success_timestamp_seconds": "When the last good run ended, or 0.",
            "next_run_timestamp_seconds": "When the next run is due, or 0 while it is paused.",
            "last_run_failed": "Whether the last run that has a result failed.",
        }
        for index, (name, text) in enumerate(descriptions.items()):
            gauge = GaugeMetricFamily(
                f"readyup_schedule_{name}", text, labels=["project", "service"]
            )
            for service, numbers in self._stats.schedules.items():
                gauge.add_metric([self._project, service], numbers[index] or 0)
            yield gauge

    def _traffic_metrics(self) -> Iterator[Metric]:
        labels = ["project", "service"]
        requests = CounterMetricFamily(
            "readyup_requests", "Requests through the service's proxies.", labels=labels
        )
        errors = CounterMetricFamily(
            "readyup_request_errors",
            "Requests that got a 5xx status or were aborted.",
            labels=labels,
        )
        connections = GaugeMetricFamily(
            "readyup_open_requests",
            "Requests, streams and connections that are open.",
            labels=labels,
        )
        for service, traffic in self._stats.traffic.items():
            requests.add_metric([self._project, service], traffic.requests)
            errors.add_metric([self._project, service], traffic.errors)
            connections.add_metric([self._project, service], traffic.open)
        yield from (requests, errors, connections)


class Server(ThreadingHTTPServer):
    """Serves /metrics and /health in the background, from its creation until `close`."""

    def __init__(self, address: tuple[str, int], metrics: Metrics) -> None:
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        self.metrics = metrics
        self._clients = threading.BoundedSemaphore(_MAX_CLIENTS)
        try:
            super().__init__(address, _Handler)
        except OSError as error:
            where = f"{address[0]}:{address[1]}"
            raise UnavailableError(f"Cannot listen on {where}: {error.strerror}.") from error
        self._workers = Workers("metrics")
        self._server = self._workers.spawn("server", self.serve_forever)

    @property
    def address(self) -> str:
        host, port = self.socket.getsockname()[:2]
        return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"

    def server_bind(self) -> None:
        # `HTTPServer.server_bind` looks up this machine's name, which can take seconds.
        socketserver.TCPServer.server_bind(self)

    def verify_request(self, request: object, client_address: object) -> bool:
        return self._clients.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            with ignoring(OSError):
                super().finish_request(request, client_address)
        finally:
            self._clients.release()

    def close(self) -> None:
        # `shutdown` waits for the serving thread.
        if self._server.is_alive():
            self.shutdown()
        self.server_close()
        self._workers.join(_CLOSE_TIMEOUT)


class _Handler(BaseHTTPRequestHandler):
    """Handles one HTTP request to the metrics server."""

    server: Server
    timeout = 5

    def do_GET(self) -> None:
        path, metrics = self.path.partition("?")[0], self.server.metrics
        if path == "/metrics":
            self._respond(200, generate_latest(metrics.registry), CONTENT_TYPE_LATEST)
        elif path not in _HEALTH_PATHS:
            self._respond(404, b"Try /metrics or /health.\n")
        elif problem := metrics.problem:
            self._respond(503, f"{problem}\n".encode())
        else:
            self._respond(200, b"ok\n")

    def _respond(self, status: int, body: bytes, kind: str = "text/plain") -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *arguments: object) -> None:
        """Print nothing. The base class would print a line for every scrape."""
