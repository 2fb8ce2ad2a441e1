"""Tests the choice of host ports that a container keeps, on a stand-in for the engine's list."""

import socket
from types import SimpleNamespace

from readyup.providers.docker.stable_ports import (
    PORTS,
    PORTS_LABEL,
    create_with_stable_ports,
    with_image_ports,
)
from readyup.supervisor.model.replica import ONE_OFF_LABEL
from readyup.supervisor.model.spec import Image, Service
from readyup.supervisor.model.system import STORE

ACCESS = SimpleNamespace(publish_address="127.0.0.1")


class Engine:
    """The containers of an engine, as the requests that created them."""

    def __init__(self):
        self.bodies, self.created = {}, 0

    def create(self, body):
        self.created += 1
        self.bodies[str(self.created)] = body
        return str(self.created)

    def get(self, path, **query):
        return [{"Id": id_, "Labels": it["Labels"]} for id_, it in self.bodies.items()]

    def call(self, method, path, query):
        del self.bodies[path.rpartition("/")[2]]

    def add(self, project, create=None):
        """Create a container with one port, and return its id and its host port."""
        labels = {"readyup.project": project, "readyup.service": "api", "readyup.slot": "1"}
        bindings = {"80/tcp": [{"HostIp": "127.0.0.1", "HostPort": ""}]}
        body = {"Labels": labels, "HostConfig": {"PortBindings": bindings}}
        id_ = create_with_stable_ports(self, ACCESS, body, create or self.create)
        [binding] = self.bodies[id_]["HostConfig"]["PortBindings"]["80/tcp"]
        return id_, int(binding["HostPort"])


def test_no_two_containers_get_the_same_port_although_none_runs():
    engine = Engine()

    ports = [engine.add(f"shop{number // 2}")[1] for number in range(200)]

    assert len(set(ports)) == 200
    assert set(ports) <= set(PORTS)


def test_a_port_that_another_program_has_is_passed_over(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken, socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        ports = [taken.getsockname()[1]] * 50 + [free.getsockname()[1], *PORTS[:50]]
        free.close()
        monkeypatch.setattr("readyup.providers.docker.stable_ports.PORTS", ports)

        assert ports[0] not in {Engine().add(f"shop{number}")[1] for number in range(20)}


def test_a_port_that_another_process_claims_at_the_same_moment_is_given_up():
    engine = Engine()

    def create(body):
        if not engine.bodies:
            engine.create(body)
        return engine.create(body)

    id_, port = engine.add("shop", create)

    assert list(engine.bodies) == ["1", id_]
    assert engine.bodies["1"]["Labels"][PORTS_LABEL] != str(port)


def test_the_tcp_ports_of_the_image_are_published_for_the_replicas_of_a_service():
    own = {"80/tcp": [{"HostIp": "::1", "HostPort": ""}]}

    def published(name="db", labels=(), address="127.0.0.1", ports=(), **config):
        image = Image(ports=[*ports] or ["80/tcp", "53/udp", "5432/tcp"])
        body = {"Labels": dict.fromkeys(labels, "1"), "HostConfig": {"PortBindings": own}}
        service = Service(name, config, image=image)
        return with_image_ports(body, service, address)["HostConfig"]["PortBindings"]

    assert published() == own | {"5432/tcp": [{"HostIp": "127.0.0.1", "HostPort": ""}]}
    assert len(published(ports=[f"{it}/tcp" for it in range(80, 5000)])) == 32
    assert published(STORE) == published(labels=[ONE_OFF_LABEL]) == own
    assert published(address=None) == published(network_mode="service:api") == own
