"""Finds the addresses in an error and in a service's variables, and the services that have them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from readyup.supervisor.model.spec import Service
from readyup.supervisor.util.masking import is_secret

_HOST = r"(?P<host>\[?::1\]?|[A-Za-z0-9_][\w.-]{0,120})"
_PORT = r"(?P<port>\d{2,5})\b"
_URL = rf"\b(?P<scheme>[a-z]{{2,12}})[\w+]{{0,20}}://(?:[^\s/]{{0,300}}@)?{_HOST}(?::{_PORT})?"
_HOST_AND_PORT = (
    rf"(?:ipv4:|(?<![\w./:-])){_HOST}(?:/[\d.]{{7,15}}|/<unresolved>)?:{_PORT}(?![:.]\d)"
)
# The first pattern that matches wins.
_IN_ERROR = [
    re.compile(pattern)
    for pattern in (
        rf"host=['\"]?{_HOST}['\"]?,? port=['\"]?{_PORT}",
        rf"(?:server at|connect to|\) for) \"?{_HOST}\"?(?: \([^)]{{1,50}}\))?,? port {_PORT}",
        rf"(?:host name|[Rr]esolve(?: host(?:name)?| address)?:?|bad address|upstream"
        rf"|server on|server host) ['\"]{_HOST}(?::{_PORT})?",
        rf"lookup {_HOST}(?: on \S{{1,60}})?: (?:no such host|server misbehaving|\w+ udp)",
        rf"(?:ENOTFOUND|EAI_AGAIN|UnknownHostException:|resolve host:) {_HOST}",
        rf"\('{_HOST}', {_PORT}",
        _HOST_AND_PORT,
        _URL,
        rf"\bhost(?:name)?(?:=['\"]?|: ['\"]){_HOST}",
    )
]
_SOURCE_FILE = re.compile(r".*\.(?:py|[cm]?[jt]s|go|rs|rb|java|kt|cs|php|cc?|conf|cfg|ya?ml|sh)")
_DOCUMENTATION = re.compile(r"docs?\.|errors\.|developer\.|(?:sqlalche\.me|github\.com|aka\.ms)$")
_IN_VALUE = [
    re.compile(_URL),
    re.compile(rf"(?i:host|server)={_HOST}(?:.{{0,200}}?(?i:port)={_PORT})?"),
    re.compile(rf"^(?!\d+:){_HOST}:{_PORT}"),
]
_HOST_VARIABLE = re.compile(r"(.+)(?:HOST|HOSTNAME|SERVER|ADDR|ADDRESS)")
# These hold the service's own address, or one for a browser.
_NOT_A_SERVER = re.compile(r"BIND|LISTEN|CORS|ORIGIN|PUBLIC|REDIRECT|CALLBACK|ALLOWED|_URLS|FLASK")
_SCHEME_PORTS = {
    "http": 80,
    "https": 443,
    "redis": 6379,
    "postgres": 5432,
    "postgresql": 5432,
    "mysql": 3306,
    "amqp": 5672,
    "mongodb": 27017,
}
# For an image whose EXPOSE is not known, as on a cluster.
_IMAGE_PORTS = {
    **dict.fromkeys(("postgres", "postgresql", "pgvector", "postgis", "timescaledb"), (5432,)),
    **dict.fromkeys(("redis", "valkey", "redis-stack", "redis-stack-server"), (6379,)),
    **dict.fromkeys(("mysql", "mariadb"), (3306,)),
    "mongo": (27017,),
    "rabbitmq": (5672, 15672),
    "qdrant": (6333, 6334),
    "ollama": (11434,),
    "elasticsearch": (9200,),
    "memcached": (11211,),
    "nats": (4222,),
    "neo4j": (7687, 7474),
}


class Address(NamedTuple):
    """A host, and a port or 0."""

    host: str
    port: int = 0
    # The variable that holds it, if one does.
    variable: str = ""

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{self.port}" if self.port else host

    @property
    def is_loopback(self) -> bool:
        return self.host in ("localhost", "::1", "0.0.0.0", "127.0.0.1")

    @property
    def is_numeric(self) -> bool:
        return ":" in self.host or self.host.replace(".", "").isdigit()


def address_in(text: str) -> Address | None:
    """Return the address that an error is about, if it names one."""
    for pattern in _IN_ERROR:
        for address in map(_address, pattern.finditer(text)):
            is_other = _SOURCE_FILE.fullmatch(address.host) or _DOCUMENTATION.match(address.host)
            if not (is_other or address.host.isdigit()):
                return address
    return None


def addresses_in(variables: Mapping[str, str]) -> Iterator[Address]:
    """Yield the addresses of the servers that a service's variables name."""
    for name, value in variables.items():
        if _NOT_A_SERVER.search(name.upper()) or is_secret(name, value):
            continue
        if found := next(filter(None, (it.search(value, 0, 2000) for it in _IN_VALUE)), None):
            yield _address(found)._replace(variable=name)
        elif (named := _HOST_VARIABLE.fullmatch(name.upper())) and re.fullmatch(_HOST, value):
            port = variables.get(f"{name[: named.end(1)]}PORT", "")
            if value != "0.0.0.0":
                yield Address(value, int(port) if re.fullmatch(_PORT, port) else 0, name)


def _address(match: re.Match[str]) -> Address:
    parts = match.groupdict()
    port = int(parts.get("port") or _SCHEME_PORTS.get(parts.get("scheme") or "", 0))
    return Address(parts["host"].strip("[]").rstrip("."), port)


def image_name(service: Service) -> str:
    """Return the last part of the image's name, such as `postgres`."""
    return str(service.config.get("image", "")).rpartition("/")[2].partition(":")[0]


def ports_of(service: Service) -> list[int]:
    """Return the TCP ports that the file or the image declares for the service."""
    exposed = (it.removesuffix("/tcp") for it in service.image.ports)
    ports = [*service.tcp_ports, *service.probed_ports, *(int(p) for p in exposed if p.isdigit())]
    return [*dict.fromkeys([*ports, *_IMAGE_PORTS.get(image_name(service), ())])]


def port_behind(service: Service, published: int) -> int | None:
    """Return the container's port that the service publishes on this port of the host."""
    ports = service.published_ports
    return next((int(it["target"]) for it in ports if it.get("published") == str(published)), None)


def names_of(service: Service) -> set[str]:
    """Return the names by which other containers can call the service."""
    networks = service.config.get("networks", {}).values()
    aliases = (alias for options in networks for alias in (options or {}).get("aliases", []))
    others = (service.config.get(key) for key in ("container_name", "hostname"))
    return {service.name, *aliases, *filter(None, others)}
