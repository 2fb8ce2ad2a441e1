"""Checks over HTTPS that a host serves a domain. No request reaches a replica."""

from __future__ import annotations

import http.client
import ssl
from contextlib import closing

from readyup.supervisor.events import timestamp
from readyup.supervisor.model.domains import (
    CHECK_HEADER,
    ENTRY_HEADER,
    Domain,
    DomainStatus,
    Site,
)
from readyup.supervisor.model.replica import PortAddress
from readyup.supervisor.routing.certificates import Certificate, format_time
from readyup.supervisor.util import clock
from readyup.supervisor.util.text import one_line

_TIMEOUT = 5.0


def check_domain(project: str, domain: Domain, host: str, address: PortAddress) -> DomainStatus:
    """`address` is that of the shared proxy's port 443."""
    try:
        certificate, status, entry = _ask(domain.name, address)
    except (OSError, ValueError, http.client.HTTPException) as error:
        detail = one_line(f"port 443 does not respond: {error}")
        return DomainStatus(domain.name, domain.service, host, False, None, detail)
    is_ours = entry == Site(domain.name, project, domain.service, domain.port).entry
    is_covered = certificate.covers(domain.name)
    problems = {
        "the shared proxy has no route for it": status == http.client.MISDIRECTED_REQUEST,
        f"the shared proxy cannot reach the proxy of {domain.service}": not is_ours,
        "it has no certificate": not is_covered,
        f"its certificate expired on {format_time(certificate.expires)}": (
            certificate.expires <= clock.now()
        ),
    }
    detail = next((text for text, applies in problems.items() if applies), "")
    expires = timestamp(certificate.expires) if is_covered else None
    return DomainStatus(domain.name, domain.service, host, not detail, expires, detail)


def _ask(name: str, address: PortAddress) -> tuple[Certificate, int, str | None]:
    # This machine need not trust the user's authority, so the chain is not verified.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with (
        address.connect(_TIMEOUT) as plain,
        context.wrap_socket(plain, server_hostname=name) as secure,
        closing(http.client.HTTPConnection(name)) as connection,
    ):
        certificate = Certificate.from_der(secure.getpeercert(binary_form=True) or b"")
        connection.sock = secure
        connection.request("OPTIONS", "/", headers={CHECK_HEADER: "1"})
        with connection.getresponse() as answer:
            return certificate, answer.status, answer.getheader(ENTRY_HEADER)
