"""How proxies, the store and published ports appear in text, and that JSON keeps their names."""

import pytest

from readyup.cli.output import views
from readyup.cli.output.render import PlainRenderer, progress_text
from readyup.supervisor.events import Progress, ReplicaChanged
from readyup.supervisor.operations.status import ReplicaStatus, ServiceStatus, Status
from readyup.supervisor.planner.deploy.changes import Change

PROXY = "readyup-proxy.aa2e3e-web"


def service(name, state="ready", *, host="local", restarts=0, address="", binding=""):
    ports, bindings = ({"8000/tcp": it} if it else {} for it in (address, binding))
    replica = ReplicaStatus(f"{name}-1", 1, state, host, "id", restarts, ports, bindings=bindings)
    return ServiceStatus(name, 1, int(state == "ready"), [replica])


def status(*services):
    return Status("shop", 1, True, list(services))


@pytest.mark.parametrize(
    ("address", "binding", "shown"),
    [
        ("127.0.0.1:8080", "0.0.0.0:8080", "0.0.0.0:8080"),
        ("[::1]:8080", "[::]:8080", "[::]:8080"),
        ("127.0.0.1:8080", "127.0.0.1:8080", "127.0.0.1:8080"),
        ("10.0.0.5:8080", "0.0.0.0:8080", "10.0.0.5:8080"),
    ],
)
def test_a_port_that_is_open_to_others_is_not_shown_as_loopback(address, binding, shown):
    found = status(service("web", address=address, binding=binding))

    assert list(views.status(found))[-1].endswith(f"  {shown}->8000")
    [replica] = found.to_json()["services"][0]["replicas"]
    assert replica["ports"] == {"8000/tcp": address}
    assert "bindings" not in replica


def test_the_table_has_a_row_for_each_replica_that_is_counted():
    proxy = service(PROXY, host="10.0.0.5", restarts=2, address="10.0.0.5:8080")

    assert list(views.status(status(service("readyup-store"), proxy, service("web")))) == [
        "shop is 1/1 ready: revision 1; no daemon is watching.",
        "REPLICA  STATE  UP  PORTS",
        "web-1    ready  -",
        "Store: ready",
        "Proxy of web on 10.0.0.5: ready, 2 restarts, 10.0.0.5:8080->8000",
    ]

    summary, _, *rows = views.status(status(service(PROXY, "failed"), service("web")))
    assert summary.startswith("shop is 1/2 ready")
    assert [it.split()[:2] for it in rows] == [[f"{PROXY}-1", "failed"], ["web-1", "ready"]]


def test_a_deploy_names_a_proxy_by_its_service_and_host(capsys):
    name, probe = f"shop-{PROXY}-1-b1c6", "http 64998 /ready"
    event = ReplicaChanged(PROXY, name, 1, "ready", probe, age=2, host="10.0.0.5")

    PlainRenderer()(event)

    assert capsys.readouterr().err == "proxy of web on 10.0.0.5 ready after 2s\n"
    assert event.to_json()["replica"] == name
    assert "host" not in event.to_json()


def test_a_plan_names_a_proxy_by_its_service_and_does_not_count_it():
    kept = [Change(name, "keep", 1, 1) for name in ("db", "readyup-proxy-db")]

    assert list(views.plan("shop", [Change(PROXY, "create", 0, 1), *kept])) == [
        "create proxy of web (1 replica)",
        "1 service unchanged.",
    ]


@pytest.mark.parametrize(
    ("event", "shown"),
    [
        (Progress("api", "sending", 2_500_000, 40_000_000), "sending 2.5 of 40.0 MB"),
        (Progress("api", "sending", 512, 20_480), "sending 0.5 of 20.5 kB"),
        (Progress("api", "sent", 20_480, 20_480, finished=True), "sent 20.5 kB"),
        (Progress("api", "building"), "building"),
    ],
)
def test_a_transfer_is_shown_in_a_unit_that_fits_its_size(event, shown):
    assert progress_text(event) == shown
