"""Authenticates to the cluster with a token, a client certificate or an `exec` plugin."""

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
from readyup.providers.kubernetes.client.plugin_process import has_terminal, run_plugin
from readyup.supervisor.errors import ConfigError, UnavailableError
from readyup.supervisor.model.spec import Json
from readyup.supervisor.util.log import get_logger
from readyup.supervisor.util.text import one_line

log = get_logger(__name__)

_PLUGIN_VERSIONS = [f"client.authentication.k8s.io/{version}" for version in ("v1", "v1beta1")]
# Long enough for a login in a browser.
_PLUGIN_TIMEOUT = 300.0
# Credentials are renewed this long before they expire, so that none expires during a request.
_EXPIRY_MARGIN = 10.0
# The kubelet rotates a pod's token file.
_TOKEN_FILE_INTERVAL = 60.0


class DeniedError(UnavailableError):
    """Authentication failed, or the user lacks a permission. Retrying does not help."""


@dataclass(frozen=True)
class Identity:
    """The TLS context and the headers that authenticate a request."""

    tls: ssl.SSLContext
    headers: dict[str, str] = field(repr=False)
    expires: float = math.inf


class Credentials:
    """Loads the credentials of a kubeconfig's user, and renews them when necessary."""

    def __init__(self, access: Access) -> None:
        self._access = access
        self._identity: Identity | None = None
        self._lock = threading.Lock()
        # Ignoring an impersonation key would act with more permissions than the user intended.
        for key in ("auth-provider", "username", "as-groups", "as-uid", "as-user-extra"):
            if access.user.get(key):
                raise ConfigError(
                    f"The user of the context {access.context} has `{key}`, which readyup does not "
                    "support. Use a token, a client certificate or an `exec` plugin."
                )

    def current(self, rejected: Identity | None = None) -> Identity:
        """Return the identity to use, and renew it if it has expired or was `rejected`.

        Threads whose requests were rejected with the same identity share one renewal.
        """
        with self._lock:
            known = self._identity
            if known is None or known is rejected or time.time() > known.expires:
                try:
                    known = self._identity = self._load()
                except (OSError, ValueError, TypeError) as error:
                    whose = f"The credentials of the context {self._access.context}"
                    raise DeniedError(f"{whose} cannot be used: {error}") from error
            return known

    def _load(self) -> Identity:
        user, expires = self._access.user, math.inf
        token = user.get("token")
        certificate, key = _read_pem(user, "client-certificate"), _read_pem(user, "client-key")
        if user.get("tokenFile"):
            token, expires = Path(user["tokenFile"]).read_text(), time.time() + _TOKEN_FILE_INTERVAL
        elif user.get("exec") and not token:
            status = self._run_plugin(user["exec"])
            token = status.get("token")
            certificate = status.get("clientCertificateData", "").encode() or certificate
            key = status.get("clientKeyData", "").encode() or key
            if until := status.get("expirationTimestamp"):
                expires = datetime.fromisoformat(until).timestamp() - _EXPIRY_MARGIN
        headers = {"Authorization": f"Bearer {str(token).strip()}"} if token else {}
        if not all(value.isascii() and value.isprintable() for value in headers.values()):
            raise ValueError("the token is not one line of ASCII")
        headers |= {"Impersonate-User": user["as"]} if user.get("as") else {}
        return Identity(self._tls_context(certificate, key), headers, expires)

    def _tls_context(self, certificate: bytes, key: bytes) -> ssl.SSLContext:
        cluster = self._access.cluster
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if cluster.get("insecure-skip-tls-verify") is True:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        elif authority := _read_pem(cluster, "certificate-authority"):
            context.load_verify_locations(cadata=authority.decode())
            # The cluster's CA may be an intermediate one. kubectl does not require its root.
            context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        else:
            context.load_default_certs()
        if certificate:
            # Python can load a key only from a file. Only this user can read the file, and it is
            # deleted at once.
            with tempfile.NamedTemporaryFile() as file:
                file.write(certificate + b"\n" + key)
                file.flush()
                context.load_cert_chain(file.name, password="")
        return context

    def _run_plugin(self, plugin: Json) -> Json:
        version, command = plugin.get("apiVersion"), plugin.get("command", "")
        if version not in _PLUGIN_VERSIONS:
            raise ValueError(
                f"its plugin has the apiVersion {version}; set it to {_PLUGIN_VERSIONS[0]} in the "
                "kubeconfig"
            )
        is_interactive = plugin.get("interactiveMode") != "Never" and has_terminal()
        request: Json = {"interactive": is_interactive}
        if plugin.get("provideClusterInfo"):
            authority = _read_pem(self._access.cluster, "certificate-authority")
            request["cluster"] = {
                "server": self._access.server,
                "certificate-authority-data": base64.b64encode(authority).decode(),
            }
        exec_info = json.dumps({"apiVersion": version, "kind": "ExecCredential", "spec": request})
        variables = {it.get("name"): it.get("value") for it in plugin.get("env") or ()}
        began = time.monotonic()
        try:
            result = run_plugin(
                [command, *(plugin.get("args") or ())],
                {**os.environ, **variables, "KUBERNETES_EXEC_INFO": exec_info},
                _PLUGIN_TIMEOUT,
                is_interactive=is_interactive,
            )
        except FileNotFoundError:
            hint = one_line(plugin.get("installHint") or "Install it, or fix PATH.")
            raise ValueError(f"its plugin {command} was not found. {hint}") from None
        except subprocess.TimeoutExpired:
            raise ValueError(f"its plugin {command} did not end in {_PLUGIN_TIMEOUT:g}s") from None
        elapsed = time.monotonic() - began
        log.debug(
            "credential plugin %s: exit code %d in %.3fs", command, result.returncode, elapsed
        )
        if result.returncode:
            stderr = one_line(result.stderr.decode(errors="replace"))
            raise ValueError(f"its plugin {command} exited with code {result.returncode}: {stderr}")
        try:
            status: Json = json.loads(result.stdout)["status"]
            _ = status.get("token") or status["clientCertificateData"]
        except (ValueError, LookupError, TypeError, AttributeError):
            raise ValueError(f"its plugin {command} printed no credential") from None
        return status


def _read_pem(entry: Json, key: str) -> bytes:
    """Return a certificate or key that the entry gives inline as `KEY-data`, or as a path."""
    if data := entry.get(f"{key}-data"):
        return base64.b64decode(data)
    return Path(entry[key]).read_bytes() if entry.get(key) else b""
