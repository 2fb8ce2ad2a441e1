"""The program of every generated service. Its argument is `serve`, `migrate`, `fail` or `hang`.

A server reads these variables:

    ANSWER      its name and version
    DELAY       the seconds that it takes to start
    LOCK_FILE   a file that it locks; it exits if another holds the lock
    SCHEMA      a migration without which it exits
    DATABASE    the server that has that migration, if it is not in a volume
    UPSTREAMS   words of the form SERVICE,CALL,HOST

CALL is one of:

    request     resolves the host for each request
    connect     the same, but exits at the start if the host does not answer
    lock        the same, but also takes the host's lock, and exits if another holds it
    resolve     resolves the host once, at the start, as nginx does
    cache       asks the host once, at the start, and keeps the answer

A job applies MIGRATIONS, or else the files in /migrations, to DATABASE, or else to its volume.

It speaks just enough HTTP for wget, because `http.server` would double the time of each start.
"""

import fcntl
import json
import os
import signal
import socket
import sys
import threading
import time

PORT = 8000
_TIMEOUT_SECONDS = 5
_MIGRATION_SECONDS = 0.3


def send(host, path):
    """Send a request. Return the answer, and the connection, which is still open."""
    connection = socket.create_connection((host, PORT), _TIMEOUT_SECONDS)
    connection.sendall(f"GET {path} HTTP/1.0\r\n\r\n".encode())
    with connection.makefile() as lines:
        skip_headers(lines)
        return json.loads(lines.readline()), connection


def ask(host, path):
    answer, connection = send(host, path)
    connection.close()
    return answer


def skip_headers(lines):
    while lines.readline().strip():
        pass


def resolve(host):
    return socket.gethostbyname_ex(host)[2]


def versions(addresses):
    return sorted(ask(address, "/version") for address in addresses)


def apply(migration):
    os.makedirs("/data/own", exist_ok=True)
    open(f"/data/own/{migration}", "w").close()


def applied():
    return sorted(name for _, _, names in os.walk("/data") for name in names)


class Upstream:
    """Another service, as one of the calls above uses it."""

    def __init__(self, call, host):
        self._host = host
        self._addresses = resolve(host) if call == "resolve" else None
        self._cached = versions(resolve(host)) if call == "cache" else None
        if call == "connect":
            ask(host, "/version")
        if call == "lock":
            is_granted, self._lease = send(host, "/lock")
            if not is_granted:
                sys.exit("another instance is running")

    def reach(self):
        """Return the answer of each address that this client would use, or the error."""
        try:
            return self._cached or versions(self._addresses or resolve(self._host))
        except (OSError, ValueError) as error:
            return f"{self._addresses or self._host}: {error}"


class Server:
    """A server, which listens once it has all that it needs."""

    def __init__(self):
        if path := os.environ.get("LOCK_FILE"):
            fcntl.flock(os.open(path, os.O_CREAT), fcntl.LOCK_EX | fcntl.LOCK_NB)
        if schema := os.environ.get("SCHEMA"):
            database = os.environ.get("DATABASE")
            if schema not in (ask(database, "/applied") if database else applied()):
                sys.exit(f"the migration {schema} has not been applied")
        words = (word.split(",") for word in os.environ.get("UPSTREAMS", "").split())
        self._upstreams = {service: Upstream(call, host) for service, call, host in words}
        self._lock = threading.Lock()
        time.sleep(float(os.environ.get("DELAY", 0)))

    def run(self):
        listener = socket.create_server(("", PORT))
        while True:
            threading.Thread(target=self._handle, args=listener.accept()[:1], daemon=True).start()

    def _handle(self, connection):
        with connection, connection.makefile() as lines:
            if not (request := lines.readline()):
                return  # A probe of the port.
            skip_headers(lines)
            path = request.split()[1]
            answer = self._answer(path)
            try:
                connection.sendall(f"HTTP/1.0 200 OK\r\n\r\n{json.dumps(answer)}\n".encode())
                if path == "/lock":
                    lines.read()  # The lock is held until the client closes the connection.
            finally:
                if path == "/lock" and answer:
                    self._lock.release()

    def _answer(self, path):
        match path.split("/")[1:]:
            case ["version"]:
                return os.environ["ANSWER"]
            case ["state"]:
                reaches = {name: upstream.reach() for name, upstream in self._upstreams.items()}
                return {"answers": os.environ["ANSWER"], "reaches": reaches, "applied": applied()}
            case ["applied"]:
                return applied()
            case ["apply", migration]:
                return apply(migration)
            case ["lock"]:
                return self._lock.acquire(timeout=1)


def serve():
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    Server().run()


def migrate():
    database = os.environ.get("DATABASE")
    if database:
        ask(database, "/version")
    time.sleep(_MIGRATION_SECONDS)
    for migration in os.environ.get("MIGRATIONS", "").split() or os.listdir("/migrations"):
        if database:
            ask(database, f"/apply/{migration}")
        else:
            apply(migration)


def fail():
    sys.exit("this service is out of order")


if __name__ == "__main__":
    {"serve": serve, "migrate": migrate, "fail": fail, "hang": signal.pause}[sys.argv[1]]()
