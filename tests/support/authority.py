"""Certificates for tests: made here for files, or issued by Pebble in a rig's own network."""

import json
import os
import socket
import ssl
import subprocess
import urllib.request
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from support.hosts import OPERATOR
from support.ports import free_port
from support.waiting import wait_for

DAY = 86400


def self_signed(*names, starts=-DAY, expires=30 * DAY, key=None):
    """Return a certificate and its key as PEM. The times are in seconds from now."""
    key, now = key or ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name(
        [x509.NameAttribute(x509.NameOID.COMMON_NAME, f"test {os.urandom(4).hex()}")]
    )
    times = (now + timedelta(seconds=it) for it in (starts, expires))
    builder = x509.CertificateBuilder(
        subject, subject, key.public_key(), x509.random_serial_number(), *times
    )
    if names:
        alternatives = [
            x509.IPAddress(ip_address(it)) if it == OPERATOR else x509.DNSName(it) for it in names
        ]
        builder = builder.add_extension(x509.SubjectAlternativeName(alternatives), critical=False)
    pem, pkcs8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return (
        builder.sign(key, hashes.SHA256()).public_bytes(pem),
        key.private_bytes(pem, pkcs8, serialization.NoEncryption()),
    )


class Pebble:
    """An ACME authority and its DNS server. The rig's network has no route to any other."""

    def __init__(self, programs, rig, folder, lifetime=90 * DAY):
        self._rig, self._folder, self._processes = rig, folder, []
        port, self._admin_port, dns_port, self._dns_admin_port = (free_port() for _ in range(4))
        self.directory = f"https://{OPERATOR}:{port}/dir"
        self.ca, key = folder / "pebble.crt", folder / "pebble.key"
        for path, content in zip((self.ca, key), self_signed(OPERATOR), strict=True):
            path.write_bytes(content)
        settings = {
            "listenAddress": f"{OPERATOR}:{port}",
            "managementListenAddress": f"{OPERATOR}:{self._admin_port}",
            "certificate": str(self.ca),
            "privateKey": str(key),
            "httpPort": 80,
            "tlsPort": 443,
            "certificateValidityPeriod": lifetime,
        }
        (folder / "pebble.json").write_text(json.dumps({"pebble": settings}))
        off = [f"-{it}=" for it in ("http01", "https01", "tlsalpn01", "defaultIPv4", "defaultIPv6")]
        dns, admin = f"127.0.0.1:{dns_port}", f"127.0.0.1:{self._dns_admin_port}"
        self._start(programs / "pebble-challtestsrv", f"-dns01={dns}", f"-management={admin}", *off)
        self._start(programs / "pebble", f"-config={folder}/pebble.json", f"-dnsserver={dns}")
        for address in (
            (OPERATOR, port),
            (OPERATOR, self._admin_port),
            ("127.0.0.1", self._dns_admin_port),
        ):
            wait_for(lambda address=address: rig.call(_listens, address), what="Pebble")
        self.root = self._request(f"https://{OPERATOR}:{self._admin_port}/roots/0").decode()

    def _start(self, program, *args):
        env = {"PEBBLE_VA_NOSLEEP": "1", "PEBBLE_WFE_NONCEREJECT": "0", "PEBBLE_AUTHZREUSE": "0"}
        with (self._folder / f"{program.name}.log").open("wb") as log:
            command = [*self._rig.enter_network, program, *args]
            self._processes.append(
                subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | env)
            )

    def close(self):
        for process in self._processes:
            process.kill()
            process.wait(30)

    @property
    def settings(self):
        """The top-level keys of a project that uses this authority."""
        acme = {"directory": self.directory, "ca": str(self.ca), "email": "ops@example.test"}
        return {"x-readyup": {"acme": acme}}

    @property
    def issued(self):
        return (self._folder / "pebble.log").read_text().count("Issued certificate serial")

    def point(self, domain, *hosts):
        """Make the domain resolve to these hosts, or to none."""
        admin = f"http://127.0.0.1:{self._dns_admin_port}"
        self._request(f"{admin}/clear-a", {"host": domain})
        if hosts:
            addresses = [it.address for it in hosts]
            self._request(f"{admin}/add-a", {"host": domain, "addresses": addresses})

    def _request(self, url, body=None):
        def send():
            secure = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=self.ca))
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), secure)
            with opener.open(url, body and json.dumps(body).encode(), timeout=10) as answer:
                return answer.read()

        return self._rig.call(send)


def _listens(address):
    with suppress(OSError), socket.create_connection(address, 1):
        return True
    return False
