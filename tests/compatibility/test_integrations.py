"""What other programs read: declared JSON, metrics, the webhook, and names in the source."""

import ast
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from readyup.supervisor import events
from readyup.supervisor.backend.doctor import Finding
from readyup.supervisor.backend.pruner import PruneResult
from readyup.supervisor.daemon.metrics import Metrics
from readyup.supervisor.daemon.stats import DaemonStats, ScheduleStats
from readyup.supervisor.daemon.webhook import WebhookSender
from readyup.supervisor.model.routes import Traffic
from readyup.supervisor.model.settings import WebhookSettings
from readyup.supervisor.operations.stats import Stats
from readyup.supervisor.operations.status import Status
from readyup.supervisor.planner.deploy.changes import Change
from readyup.supervisor.tasks.queue import Load
from support import wait_for
from support.json_shapes import declared_shape, shape
from support.standins import ROOT

SOURCES = ("agent", "cli", "library", "providers", "supervisor")
VARIABLE = re.compile(r"(READYUP|COMPOSE|DOCKER|XDG)_[A-Z_]*[A-Z]|NO_COLOR|KUBECONFIG|TRACEPARENT")
LABEL = re.compile(r"readyup[.:][a-z][a-z.-]*")
# These only pass between readyup's own processes.
PRIVATE = {"READYUP_EXEC", "READYUP_FAMILY", "READYUP_INSTALLATION"}


def test_the_json_that_a_short_run_leaves_empty(keeps):
    results = {"status": Status, "stats": Stats, "prune": PruneResult}
    results |= {"plan.changes[]": Change, "doctor.findings[]": Finding}
    # A `log` event is printed as one object for each line.
    printed = {*events.Event.__subclasses__()} - {events.RolloutBegan, events.Output}
    results |= {f"event {it.event}": it for it in printed}

    keeps("json", [line for path, it in results.items() for line in declared_shape(path, it)])


def test_the_metrics(keeps):
    stats = DaemonStats(
        services={"api": (1, 1, 0)},
        loads={"api": Load(0, 0, [])},
        traffic={"api": Traffic()},
        schedules={"api": ScheduleStats(None, None, False)},
    )
    text = generate_latest(Metrics("shop", stats, 60).registry).decode()

    facts = [
        f"{it.name} is a {family.type} by {', '.join(sorted(it.labels))}"
        for family in text_string_to_metric_families(text)
        for it in family.samples
        if it.name.startswith("readyup_") and not it.name.endswith("_created")
    ]

    keeps("metrics", facts)


def test_the_webhook(keeps):
    notices = [
        events.CrashLoop("shop", "api", 1, 3, "it exited"),
        events.Recovered("shop", "api", 1, 3),
        events.RenewalFailing("shop", "shop.test", 3, "2030-01-01", "it was refused"),
        events.RunFailed("shop", "report", "shop-report-1", "2030-01-01", "it exited"),
    ]
    received = []

    class Receiver(BaseHTTPRequestHandler):
        """Records each message."""

        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            received.append((self.headers["Content-Type"], json.loads(body)))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        sender = WebhookSender(print)
        try:
            for it in notices:
                sender.send(WebhookSettings({"url": f"http://127.0.0.1:{server.server_port}"}), it)
            wait_for(lambda: len(received) == len(notices))
        finally:
            sender.close()
            server.shutdown()

    facts = [f"{body['event']} is posted as {kind}" for kind, body in received]
    keeps("webhook", facts + [line for _, body in received for line in shape(body["event"], body)])


def test_the_names_of_variables_labels_and_queue_operations(keeps):
    """This sees a name that is changed or removed. Other tests show what each one does."""
    facts = []
    for path in (it for folder in SOURCES for it in (ROOT / folder).rglob("*.py")):
        tree = ast.parse(path.read_text())
        texts = {str(it.value) for it in ast.walk(tree) if isinstance(it, ast.Constant)} - PRIVATE
        user = "the kit" if path.is_relative_to(ROOT / "agent") else "readyup"
        facts += [f"{user} knows the variable {it}" for it in texts if VARIABLE.fullmatch(it)]
        values = (it.value for it in tree.body if isinstance(it, ast.Assign))
        constants = (str(it.value) for it in values if isinstance(it, ast.Constant))
        facts += [f"label, tag or entry point {it}" for it in constants if LABEL.fullmatch(it)]
    for script in (ROOT / "agent").glob("*.lua"):
        names = re.findall(r"^function operations\.(\w+)", script.read_text(), re.MULTILINE)
        facts += [f"{script.name} has the operation {it}" for it in names]

    keeps("names", facts)
