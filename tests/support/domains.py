"""Services with domains, and a visitor who reaches them from outside their host."""

import http.client
import json
import socket
import ssl
import threading
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import docker.errors

from support.authority import self_signed

SHARED = "readyup-domains"
_SERVER = Path(__file__).with_name("domain_server.py").read_text()


def served(project, name, *domains, proxy=None, **keys):
    """A service that runs `domain_server.py`. With no `domains`, it only has a proxy."""
    proxy = {"drain": 0, **({"domains": list(domains)} if domains else {}), **(proxy or {})}
    keys = {"expose": [8000], "ready": {"http": {"port": 8000}}, **keys}
    return project.python(_SERVER, environment={"NAME": name}, proxy=proxy, **keys)


def with_files(project, *names, **times):
    """Write a certificate and its key. Return the keys of `proxy`, and the root to trust."""
    certificate, key = self_signed(*names, **times)
    project.write("tls/site.crt", certificate)
    project.write("tls/site.key", key)
    return {"certificate": "tls/site.crt", "key": "tls/site.key"}, certificate.decode()


def shared_parts(host):
    """Return which of the shared proxy's container, network and volume a host has."""
    client = host.client
    kinds = {"container": client.containers, "network": client.networks, "volume": client.volumes}
    found = {}
    for kind, collection in kinds.items():
        with suppress(docker.errors.NotFound):
            found[kind] = collection.get(SHARED)
    return found


def temporary_containers(host):
    """Return the ids of the containers through which an old engine reaches the proxy's volume."""
    found = host.client.api.containers(all=True, filters={"label": "readyup.shared=files"})
    return [it["Id"] for it in found]


def remove_shared_parts(host):
    # A killed command may have left some.
    for container in temporary_containers(host):
        host.client.api.remove_container(container)
    for kind, part in shared_parts(host).items():
        part.remove(**({"force": True} if kind == "container" else {}))


class Visitor:
    """A client in the operator's network. It verifies certificates against `root`, if given."""

    def __init__(self, rig, host, domain, root=None):
        self._rig, self._host, self.domain, self.root = rig, host, domain, root

    def _connect(self, port):
        return self._rig.call(socket.create_connection, (self._host.address, port), 10)

    def connect(self, protocol="http/1.1"):
        context = ssl.create_default_context(cadata=self.root)
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if not self.root:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        context.set_alpn_protocols([protocol])
        return context.wrap_socket(self._connect(443), server_hostname=self.domain)

    @contextmanager
    def open(self, method="GET", path="/", headers=None, *, secure=True):
        with closing(http.client.HTTPConnection(self.domain)) as connection:
            connection.sock = self.connect() if secure else self._connect(80)
            connection.request(method, path, headers=headers or {})
            with connection.getresponse() as answer:
                yield answer

    def status(self, *args, **options):
        with self.open(*args, **options) as answer:
            return answer.status

    def get(self, **headers):
        with self.open(headers={k.replace("_", "-"): it for k, it in headers.items()}) as answer:
            assert answer.status == 200
            return json.load(answer)

    def name(self):
        """Return the name of the server that answers, or else what went wrong."""
        try:
            with self.open() as answer:
                return json.load(answer)["name"] if answer.status == 200 else answer.status
        except (OSError, http.client.HTTPException) as error:
            return repr(error)

    def certificate(self):
        with self.connect() as connection:
            return connection.getpeercert(binary_form=True)

    @contextmanager
    def websocket(self):
        """Yield a function that says whether the open WebSocket still echoes."""
        with self.connect() as connection, connection.makefile("rb") as reader:
            connection.sendall(
                f"GET / HTTP/1.1\r\nHost: {self.domain}\r\nConnection: Upgrade\r\n"
                "Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
                "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n".encode()
            )
            assert b" 101 " in reader.readline()
            http.client.parse_headers(reader)

            def echoes():
                connection.sendall(b"ping")
                return reader.read(4) == b"ping"

            yield echoes

    def http2_frames(self):
        """Make one HTTP/2 request. Return the kind and the payload of each frame of the answer."""
        authority = self.domain.encode()
        # GET, https and / are entries of HPACK's static table.
        block = b"\x82\x87\x84\x01" + bytes([len(authority)]) + authority
        settings = bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])
        headers = bytes([0, 0, len(block), 1, 5, 0, 0, 0, 1]) + block
        with self.connect("h2") as connection, connection.makefile("rb") as reader:
            assert connection.selected_alpn_protocol() == "h2"
            connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + settings + headers)
            frames = []
            while True:
                head = reader.read(9)
                payload = reader.read(int.from_bytes(head[:3]))
                if head[3] in (0, 1):
                    frames.append((("data", "headers")[head[3]], payload))
                    if head[4] & 1:
                        return frames

    @contextmanager
    def steadily(self):
        """Make up to 50 requests a second during the block. Yield the list of `name()` results."""
        results, done = [], threading.Event()

        def run():
            while not done.wait(0.02) and len(results) < 10_000:
                results.append(self.name())

        thread = threading.Thread(target=run)
        thread.start()
        try:
            yield results
        finally:
            done.set()
            thread.join(30)
