"""Writes the sites of a host's shared proxy as a configuration for HAProxy 2.6 or later.

The sites are stored in its comments, so that one rename changes them with the configuration.
"""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from readyup.supervisor.errors import ConfigError
from readyup.supervisor.model.domains import (
    ENTRY_HEADER,
    ENTRY_PORT,
    HTTP_PORT,
    HTTPS_PORT,
    Site,
    entry_name,
)
from readyup.supervisor.routing.certificate_store import file_name, is_file_name
from readyup.supervisor.routing.haproxy_config import LIMITS, TIMEOUTS

# In the container. The socket can only read, and only the engine can reach it.
FOLDER, SOCKET = "/domains/state", "/tmp/info.sock"
_FORMAT = "# readyup domains 1"
_SITE = "# site: "
_DOMAIN = re.compile(r"[a-z0-9][a-z0-9.-]{0,252}")
_THUMBPRINT = re.compile(r"[A-Za-z0-9_-]*")

_COMMON = f"""\
{LIMITS}
  stats socket {SOCKET} mode 600 level user
  ssl-default-bind-options ssl-min-ver TLSv1.2
  crt-base {FOLDER}

resolvers engine
  nameserver docker 127.0.0.11:53
  timeout resolve 500ms
  timeout retry 500ms
  hold valid 500ms

defaults
  mode http
{TIMEOUTS}
  option idle-close-on-response
  option http-no-delay
  option abortonclose
  retries 3
.if version_atleast(3.0)
  timeout client-hs 30s
.endif

backend unknown
  http-request return status 421
"""
_READ_HOST = "http-request set-var(txn.host) req.fhdr(host),lower,field(1,:),rtrim(.)"


class Configuration(NamedTuple):
    """The text of a configuration, and the list of certificates that it refers to."""

    text: bytes
    # HAProxy reports it once the configuration is in effect.
    digest: str
    list_name: str
    list_text: bytes


def render(sites: Sequence[Site], placeholder: str) -> Configuration:
    """`placeholder` is the file of the certificate for the names that have none."""
    _require_plain_words(sites, placeholder)
    # Each certificate is used only for its own site, whatever other names it has.
    own = (f"{it.certificate} {it.domain}\n" for it in sites if it.certificate)
    list_text = "".join([f"{placeholder} unknown.invalid\n", *own]).encode()
    list_name = file_name("certificates-", list_text, "list")
    stored = [_SITE + _encode(it) for it in sites]
    rest = [_COMMON, *_plain_frontend(sites), "", *_secure_sections(sites, list_name), ""]
    digest = hashlib.sha256("\n".join([*stored, *rest]).encode()).hexdigest()[:32]
    lines = [_FORMAT, *stored, "global", f"  description {digest}", *rest]
    return Configuration("\n".join(lines).encode(), digest, list_name, list_text)


def _encode(site: Site) -> str:
    return json.dumps(
        {
            "domain": site.domain,
            "project": site.project,
            "service": site.service,
            "port": site.port,
            "h2": site.is_h2,
            "certificate": site.certificate,
            "thumbprint": site.thumbprint,
            "since": site.since,
        }
    )


def read_sites(text: bytes) -> list[Site]:
    """Return the sites of a stored configuration. Raise rather than lose another project's."""
    lines = text.decode(errors="replace").splitlines()
    try:
        if lines and lines[0] != _FORMAT:
            raise ValueError("its format is unknown")
        stored = (json.loads(it.removeprefix(_SITE)) for it in lines if it.startswith(_SITE))
        return [
            Site(
                domain=str(it["domain"]),
                project=str(it["project"]),
                service=str(it["service"]),
                port=int(it["port"]),
                is_h2=bool(it["h2"]),
                certificate=str(it["certificate"]),
                thumbprint=str(it["thumbprint"]),
                since=int(it["since"]),
            )
            for it in stored
        ]
    except (ValueError, LookupError, TypeError) as error:
        raise ConfigError(
            f"The shared proxy's configuration cannot be read ({error}). If a newer readyup wrote "
            f"it, upgrade readyup. Otherwise delete {FOLDER}/haproxy.cfg in its container, and "
            "deploy each project that has domains."
        ) from error


def _require_plain_words(sites: Sequence[Site], placeholder: str) -> None:
    """The file was validated, but sites also come from the ledger and from the host."""
    for site in sites:
        files = filter(None, [placeholder, site.certificate])
        is_plain = _DOMAIN.fullmatch(site.domain) and _THUMBPRINT.fullmatch(site.thumbprint)
        if not (is_plain and all(map(is_file_name, files))):
            raise ConfigError(f"{site.domain!r} cannot be part of the proxy's configuration.")


def _is_for(site: Site) -> str:
    return f"{{ var(txn.host) -m str {site.domain} }}"


def _plain_frontend(sites: Sequence[Site]) -> Iterator[str]:
    yield from ("frontend plain", f"  bind :{HTTP_PORT}", f"  {_READ_HOST}")
    yield "  acl challenge path_reg ^/[.]well-known/acme-challenge/[A-Za-z0-9_-]+$"
    for site in sites:
        if site.thumbprint:
            answer = f'content-type text/plain lf-string "%[path,field(-1,/)].{site.thumbprint}"'
            yield f"  http-request return status 200 {answer} if challenge {_is_for(site)}"
        if site.service:
            location = f"https://{site.domain}%[pathq]"
            yield f"  http-request redirect location {location} code 308 if {_is_for(site)}"
    yield "  http-request return status 404"


def _secure_sections(sites: Sequence[Site], list_name: str) -> Iterator[str]:
    yield "frontend secure"
    yield f"  bind :{HTTPS_PORT} ssl crt-list {FOLDER}/{list_name} alpn h2,http/1.1"
    yield f"  {_READ_HOST}"
    backends: dict[str, Site] = {}
    for site in (it for it in sites if it.service):
        name = f"{site.entry.replace(':', '_')}{'_h2' if site.is_h2 else ''}"
        backends[name] = site
        yield f"  use_backend {name} if {_is_for(site)}"
    yield "  default_backend unknown"
    for name, site in backends.items():
        yield from ("", f"backend {name}", f"  http-request set-header {ENTRY_HEADER} {site.entry}")
        yield (
            f"  server proxy {entry_name(site.project, site.service)}:{ENTRY_PORT} "
            "resolvers engine resolve-prefer ipv4 init-addr libc,none send-proxy-v2"
            + (" proto h2" if site.is_h2 else "")
        )
