"""Packs a service's `certificate` and `key` into a TLS Secret.

Like a bundle of files, the Secret is named after its content. In the revision, `certificate` holds
that name in place of the path.
"""

from __future__ import annotations

import base64
from dataclasses import replace

from readyup.providers.kubernetes.objects import names
from readyup.supervisor.model.domains import chain_content, key_content
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Json, Service


def certificate_of(service: Service) -> str | None:
    proxy = service.settings.proxy
    return proxy.certificate if proxy else None


def with_tls_secret(spec: Revision, service: Service, role: str) -> tuple[Service, Json | None]:
    """Return the service with the name of its TLS Secret, and that Secret, if it has one."""
    if not certificate_of(service):
        return service, None
    keys = {"tls.crt": chain_content(service.name), "tls.key": key_content(service.name)}
    data = {k: base64.b64encode(spec.contents[it].encode()).decode() for k, it in keys.items()}
    name = f"{names.base_name(spec.name, 'tls')}-{names.fingerprint(data)}"
    body = {"type": "kubernetes.io/tls", "immutable": True, "data": data}
    return _with_secret(service, name), names.manifest("Secret", name, spec.name, role) | body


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
