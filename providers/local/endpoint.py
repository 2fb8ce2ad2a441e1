"""Finds the engine as the docker CLI does: DOCKER_HOST, then the context, then the default."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from readyup.providers.docker.api.connections import socket_path
from readyup.providers.docker.api.docker_config import client_options

_DEFAULT_URL = "unix:///var/run/docker.sock"


@dataclass(frozen=True)
class Endpoint:
    """The address of a Docker engine, with its TLS settings."""

    # Keyword arguments for docker-py's client.
    options: dict[str, Any]

    @property
    def url(self) -> str:
        return str(self.options["base_url"])

    @property
    def socket(self) -> str | None:
        return socket_path(self.url)

    @property
    def identity(self) -> str:
        """A string that is the same for every spelling of one engine's address."""
        return os.path.realpath(self.socket) if self.socket else self.url

    @property
    def remedy(self) -> str:
        """The hint to show if the engine cannot be reached."""
        if self.url.startswith("ssh://"):
            return "To reach a machine over SSH, use --host USER@ADDRESS instead of DOCKER_HOST."
        if not self.socket and self.options.get("tls"):
            return (
                "Check that Docker listens there, and that ca.pem, cert.pem and key.pem, under "
                "DOCKER_CERT_PATH or in the context, are those for this engine."
            )
        if not self.socket:
            return (
                "Check that Docker listens there. If it uses TLS, set DOCKER_TLS_VERIFY=1 and "
                "DOCKER_CERT_PATH."
            )
        if os.path.exists(self.socket) and not os.access(self.socket, os.W_OK):
            return (
                "Your user does not have permission to use that socket; add the user to the docker "
                "group and log in again."
            )
        start = "Start Docker Desktop" if sys.platform == "darwin" else "Start Docker"
        if others := [s for s in _other_sockets() if os.path.realpath(s) != self.identity]:
            return (
                f"{start}, or use the other engine on this machine: export "
                f"DOCKER_HOST=unix://{others[0]}"
            )
        if shutil.which("podman"):
            return f"{start}. To use Podman, {_podman_steps()}"
        return f"{start}, or point DOCKER_HOST or `docker context use` at a running engine."


def find_endpoint() -> Endpoint:
    return Endpoint({"base_url": _DEFAULT_URL, **client_options()})


def _runtime_folder() -> Path:
    return Path(os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.getuid()}")


def _podman_socket() -> tuple[Path, str]:
    """Return where this user's Podman serves the Engine API, and the command that makes it."""
    if sys.platform == "darwin":
        name = "podman/podman-machine-default-api.sock"
        return Path(tempfile.gettempdir(), name), "podman machine start"
    folder, flag = (_runtime_folder(), " --user") if os.getuid() else (Path("/run"), "")
    return folder / "podman/podman.sock", f"systemctl{flag} enable --now podman.socket"


def _podman_steps() -> str:
    path, command = _podman_socket()
    return f"run `{command}`, and then: export DOCKER_HOST=unix://{path}"


def _other_sockets() -> list[Path]:
    runtime = _runtime_folder()
    home = Path(os.path.expanduser("~"))
    candidates = [
        runtime / "docker.sock",
        runtime / "podman/podman.sock",
        _podman_socket()[0],
        home / ".docker/run/docker.sock",
        home / ".colima/default/docker.sock",
        Path(_DEFAULT_URL[7:]),
    ]
    return [path for path in candidates if os.path.exists(path)]
