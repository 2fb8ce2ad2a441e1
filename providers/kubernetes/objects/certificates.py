"""Packs a service's `certificate` and `key` into a TLS Secret.

Like a bundle of files, the Secret is named after its content. In the revision, `certificate` holds
that name in place of the path.
"""

from __future__ import annotations

import base64
import ssl
from dataclasses import replace
from pathlib import Path

from readyup.providers.kubernetes.objects import names
from readyup.supervisor.errors import ConfigError
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Json, Service

_MAX_BYTES = 256 * 1024


def certificate_of(service: Service) -> str | None:
    proxy = service.settings.proxy
    return proxy.certificate if proxy else None


def with_tls_secret(project: str, service: Service, role: str) -> tuple[Service, Json | None]:
    """Read the service's certificate. Return a service that names the Secret, and its manifest."""
    proxy = service.settings.proxy
    if not (proxy and proxy.certificate and proxy.key):
        return service, None
    where = f"services.{service.name}.x-readyup.proxy"
    data = {
        "tls.crt": _read(proxy.certificate, f"{where}.certificate"),
        "tls.key": _read(proxy.key, f"{where}.key"),
    }
    try:
        # Without a password, OpenSSL would ask for one on the terminal.
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(proxy.certificate, proxy.key, "")
    except OSError as error:
        raise ConfigError(
            f"{where}: {proxy.certificate} and {proxy.key} are not a certificate and its key; "
            "give both in PEM, with no password."
        ) from error
    name = f"{names.base_name(project, 'tls')}-{names.fingerprint(data)}"
    body = {"type": "kubernetes.io/tls", "immutable": True, "data": data}
    return _with_secret(service, name), names.manifest("Secret", name, project, role) | body


def with_current_certificates(spec: Revision, current: Revision | None) -> Revision:
    """Keep the certificates that are in use, where they serve the spec's domains.

    A rollback would otherwise bring back a certificate that has expired.
    """
    services, bundles = dict(spec.services), dict(spec.model.get("bundles", {}))
    for name, in_use in current.services.items() if current else ():
        old, new = name in services and services[name].settings.proxy, in_use.settings.proxy
        if not (old and new and old.certificate and new.certificate):
            continue
        if old.certificate != new.certificate and {*old.domains} <= {*new.domains}:
            services[name] = _with_secret(services[name], new.certificate)
            bundles[new.certificate] = bundles[old.certificate]
    if services == spec.services:
        return spec
    return replace(spec, services=services, model=spec.model | {"bundles": bundles})


def _with_secret(service: Service, name: str) -> Service:
    proxy = {key: it for key, it in service.settings.written["proxy"].items() if key != "key"}
    return replace(service, settings=service.settings.updated(proxy=proxy | {"certificate": name}))


def _read(path: str, where: str) -> str:
    try:
        if not Path(path).is_file() or Path(path).stat().st_size > _MAX_BYTES:
            raise ConfigError(f"{where}: {path} is missing, or is no PEM file; correct the path.")
        return base64.b64encode(Path(path).read_bytes()).decode()
    except OSError as error:
        raise ConfigError(f"{where}: cannot read {path}: {error}") from error
