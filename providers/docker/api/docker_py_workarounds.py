"""Uses of private or undocumented parts of docker-py, requests and urllib3.

Check this module first when an upgrade of one of those libraries breaks something. They are slow
to import, so other modules import this one only inside the functions that need it.
"""

from __future__ import annotations

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import docker
import docker.auth
import docker.errors
import docker.utils
import urllib3
from docker.context import ContextAPI
from docker.utils.proxy import ProxyConfig

from readyup.providers.docker.api.connections import SEND_TIMEOUT, Payload, Response
from readyup.supervisor.errors import RefusedError, UnavailableError

# The URL prefix under which docker-py mounts its requests adapter for a Unix socket.
_ADAPTER_PREFIX = "http+docker://"


class DockerPyConnections:
    """Implements `Connections` for an engine over TCP, with docker-py's TLS and proxy settings."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        try:
            # With a version, the client sends no request of its own. That version is never used.
            self._client = docker.APIClient(version="1.41", **options)
        except (docker.errors.DockerException, ValueError) as error:
            raise OSError(str(error)) from error

    def send(
        self, method: str, url: str, body: Payload, headers: Mapping[str, str], idle: float | None
    ) -> Response:
        # docker-py has no documented call for any path, but its client is a `requests.Session`.
        session: Any = self._client
        try:
            response = session.request(
                method,
                f"{session.base_url}{url}",
                data=body,
                headers={**headers, "Accept-Encoding": "identity"},
                timeout=(SEND_TIMEOUT, idle),
                stream=True,
                # Otherwise REQUESTS_CA_BUNDLE or CURL_CA_BUNDLE replaces the engine's own ca.pem.
                verify=session.verify,
            )
        except urllib3.exceptions.HTTPError as error:
            raise OSError(str(error)) from error

        def release(is_complete: bool) -> None:
            if is_complete:
                response.raw.release_conn()
            response.close()

        # Neither requests nor urllib3 exposes the socket, to which an interactive exec writes.
        message = response.raw._fp
        stream = message.fp.raw
        return Response(message, getattr(stream, "_sock", stream), release)

    def close(self) -> None:
        self._client.close()


def socket_path_of(container: object) -> str | None:
    """Return the Unix socket that a docker-py container's client uses, or None if there is none.

    The client's `base_url` is only a placeholder, so the path has to come from its adapter.
    """
    api: Any = getattr(getattr(container, "client", None), "api", None)
    adapter = getattr(api, "adapters", {}).get(_ADAPTER_PREFIX)
    return getattr(adapter, "socket_path", None) or None


def registry_auth_header(repository: str) -> str | None:
    """Return the X-Registry-Auth value for a repository, or None if the user has no login for it.

    docker-py builds this header, from the user's settings and the credential helpers, only for its
    own pull and push calls. readyup sends those requests itself.
    """
    client: Any = SimpleNamespace(_auth_configs=None, credstore_env=None)
    try:
        registry, _ = docker.auth.resolve_repository_name(repository)
        header = docker.auth.get_config_header(client, registry)
    except docker.errors.DockerException as error:
        raise RefusedError(str(error)) from error
    return header.decode() if header else None


def client_options(context: str | None) -> dict[str, Any] | None:
    """Return the client options of the environment and of a context, or None if that is missing.

    The documented `docker.from_env` returns a client, but readyup needs the engine's address
    before it connects. For a missing context, it would silently use the default engine.
    """
    try:
        options = dict(docker.utils.kwargs_from_env())
        if context is None:
            return options
        if ContextAPI.get_context(context) is None:
            return None
        return options | dict(ContextAPI.kwargs_from_context(context))
    except docker.errors.TLSParameterError as error:
        # Its own text names docker-py's arguments, and no file.
        where = f"the Docker context {context!r}" if context else "DOCKER_CERT_PATH, or ~/.docker,"
        raise UnavailableError(
            f"To reach the engine over TLS, {where} must have ca.pem, cert.pem and key.pem."
        ) from error
    except docker.errors.DockerException as error:
        raise UnavailableError(f"Docker's own settings cannot be used: {error}") from error


def proxy_environment(settings: Any) -> dict[str, str]:
    """Return the variables for one entry under `proxies` in the user's Docker settings.

    docker-py adds them only to containers that are created through its own calls.
    """
    return {k: str(v) for k, v in ProxyConfig.from_dict(settings).get_environment().items()}
