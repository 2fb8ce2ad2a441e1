"""Canaries for tests: simulated ones for the error rates, and services for real ones."""

import random
import statistics

from readyup.supervisor.model.settings import CanarySettings
from readyup.supervisor.planner.canary.verdict import Counts, advance, begin


def simulate(settings, rates, dice):
    """Run one canary to its end. `rates` are the failure rates of the old and the new replicas.

    The verdict looks after each request of the new replicas, which gives the most false alarms.
    """
    canary, counts = begin(settings, 0.0), {False: [0, 0], True: [0, 0]}
    while canary.outcome == "running":
        is_new = dice.random() * 100 < settings.weight
        counts[is_new][dice.random() < rates[is_new]] += 1
        if is_new:
            canary = advance(canary, Counts(*counts[True]), Counts(*counts[False]), 0.0)
    return canary


def measure(written, rates, runs):
    """Return the share of canaries that fail, and the median of their new replicas' requests."""
    dice = random.Random(f"{written} {rates}")
    canaries = [simulate(CanarySettings(written), rates, dice) for _ in range(runs)]
    failed = [it.new.finished for it in canaries if it.has_failed]
    return len(failed) / runs, statistics.median(failed or [0])


SERVER = """
import http.server, os, time
MODE = os.environ["MODE"]
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        mode = MODE if self.path == "/work" else "good"
        if mode == "hangs":
            time.sleep(3600)
        self.send_response(500 if mode == "fails" else 200)
        self.send_header("Content-Length", "10")
        self.end_headers()
        self.wfile.write(b"half " if mode == "breaks" else b"all of it.")
        if mode == "fails":
            os.environ["PRICE_LIST"]
    def log_message(self, *_):
        pass
http.server.ThreadingHTTPServer(("", 8000), Handler).serve_forever()
"""
CLIENT = """
import sys, time, urllib.request
for _ in range(20000):
    time.sleep(0.01)
    for name in sys.argv[1:]:
        try:
            urllib.request.urlopen(f"http://{name}:8000/work", timeout=1).read()
        except Exception:
            pass
"""


def web(project, version, mode="good", *, canary, **keys):
    """A proxied server. Its answer to /work is `good`, `fails`, `breaks` off or `hangs`."""
    keys |= {"environment": {"VERSION": str(version), "MODE": mode}, "expose": ["8000"]}
    ready = {"http": {"port": 8000}}
    return project.python(SERVER, ready=ready, proxy=True, canary=canary, **keys)


def client(project, *services, **keys):
    """A service that keeps asking the others for /work, and waits a second at most."""
    service = project.python(CLIENT, ready="running", settle="0.1s", **keys)
    return service | {"command": [*service["command"], *services]}


def last_counts(result, service):
    """Return the last `canary` event of a service."""
    return result.events("canary", service=service)[-1]
