"""Proves who the user is: by a token, a certificate, or what a plugin such as `aws` hands out."""

from __future__ import annotations

import base64
import json
import math
import os
import ssl
import subprocess
import tempfile
import threading
import time
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from readyup.providers.kubernetes.client.kubeconfig import Access
from readyup.supervisor.errors import ConfigError, UnavailableError
from readyup.supervisor.model.spec import Json
from readyup.supervisor.util.text import one_line

_VERSIONS = [f"client.authentication.k8s.io/{version}" for version in ("v1", "v1beta1")]
# A login in a browser takes a while.
_PLUGIN_TIMEOUT = 120.0
# Renewed this much early, so that none runs out on its way.
_MARGIN = 10.0
# The kubelet rotates a pod's token file.
_REREAD = 60.0


class DeniedError(UnavailableError):
    """The user could not be identified, or lacks a right. Waiting does not help."""


@dataclass(frozen=True)
class Identity:
    tls: ssl.SSLContext
    headers: dict[str, str] = field(repr=False)
    expires: float = math.inf


class Credentials:
    def __init__(self, access: Access) -> None:
        self._access = access
        self._identity: Identity | None = None
        self._lock = threading.Lock()
        # Ignoring `as` would act with more rights than the user meant to.
        for key in ("auth-provider", "username", "as-groups", "as-uid", "as-user-extra"):
            if access.user.get(key):
                raise ConfigError(
                    f"The user of the context {access.context} has `{key}`, which readyup does not "
                    "support. Use a token, a client certificate or an `exec` plugin."
                )

    def current(self, rejected: Identity | None = None) -> Identity:
        """Return the identity to use. Threads that were all rejected share one renewal."""
        with self._lock:
            known = self._identity
            if known is None or known is rejected or time.time() > known.expires:
                try:
                    known = self._identity = self._fresh()
                except (OSError, ValueError, TypeError) as error:
                    whose = f"The credentials of the context {self._access.context}"
                    raise DeniedError(f"{whose} cannot be used: {error}") from error
            return known

    def _fresh(self) -> Identity:
        user, expires = self._access.user, math.inf
        token = user.get("token")
        certificate, key = _material(user, "client-certificate"), _material(user, "client-key")
        if user.get("tokenFile"):
            token, expires = Path(user["tokenFile"]).read_text(), time.time() + _REREAD
        elif user.get("exec") and not token:
            status = self._from_plugin(user["exec"])
            token = status.get("token")
            certificate = status.get("clientCertificateData", "").encode() or certificate
            key = status.get("clientKeyData", "").encode() or key
            if until := status.get("expirationTimestamp"):
                expires = datetime.fromisoformat(until).timestamp() - _MARGIN
        headers = {"Authorization": f"Bearer {str(token).strip()}"} if token else {}
        if not all(value.isascii() and value.isprintable() for value in headers.values()):
            raise ValueError("the token is not one line of ASCII")
        headers |= {"Impersonate-User": user["as"]} if user.get("as") else {}
        return Identity(self._tls(certificate, key), headers, expires)

    def _tls(self, certificate: bytes, key: bytes) -> ssl.SSLContext:
        cluster = self._access.cluster
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if cluster.get("insecure-skip-tls-verify") is True:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        elif authority := _material(cluster, "certificate-authority"):
            context.load_verify_locations(cadata=authority.decode())
            # A cluster's authority may be an intermediate one, whose root kubectl does not ask for.
            context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        else:
            context.load_default_certs()
        if certificate:
            # Python loads a key from a file only. This one is private, and gone at once.
            with tempfile.NamedTemporaryFile() as file:
                file.write(certificate + b"\n" + key)
                file.flush()
                context.load_cert_chain(file.name, password="")
        return context

    def _from_plugin(self, plugin: Json) -> Json:
        version, command = plugin.get("apiVersion"), plugin.get("command", "")
        if version not in _VERSIONS:
            raise ValueError(f"its plugin speaks {version}; write {_VERSIONS[0]} in the kubeconfig")
        request: Json = {"interactive": False}
        if plugin.get("provideClusterInfo"):
            authority = _material(self._access.cluster, "certificate-authority")
            request["cluster"] = {
                "server": self._access.server,
                "certificate-authority-data": base64.b64encode(authority).decode(),
            }
        asked = json.dumps({"apiVersion": version, "kind": "ExecCredential", "spec": request})
        variables = {it.get("name"): it.get("value") for it in plugin.get("env") or ()}
        try:
            done = subprocess.run(
                [command, *(plugin.get("args") or ())],
                env={**os.environ, **variables, "KUBERNETES_EXEC_INFO": asked},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_PLUGIN_TIMEOUT,
            )
        except FileNotFoundError:
            hint = one_line(plugin.get("installHint") or "Install it, or mend PATH.")
            raise ValueError(f"its plugin {command} was not found. {hint}") from None
        except subprocess.TimeoutExpired:
            raise ValueError(f"its plugin {command} did not end in {_PLUGIN_TIMEOUT:g}s") from None
        if done.returncode:
            said = one_line(done.stderr.decode(errors="replace"))
            raise ValueError(f"its plugin {command} exited with code {done.returncode}: {said}")
        try:
            status: Json = json.loads(done.stdout)["status"]
            _ = status.get("token") or status["clientCertificateData"]
        except (ValueError, LookupError, TypeError, AttributeError):
            raise ValueError(f"its plugin {command} printed no credential") from None
        return status


def _material(entry: Json, key: str) -> bytes:
    if data := entry.get(f"{key}-data"):
        return base64.b64decode(data)
    return Path(entry[key]).read_bytes() if entry.get(key) else b""
