"""Uses of private or undocumented parts of docker-py, requests and urllib3.

Check this module first when an upgrade of one of those libraries breaks something.
"""

from __future__ import annotations

import io
import socket
from typing import Any

import docker
import docker.auth
import docker.utils
import requests
from docker.context import ContextAPI
from docker.context.config import get_current_context_name
from docker.transport.unixconn import UnixHTTPAdapter
from docker.utils.config import load_general_config
from docker.utils.proxy import ProxyConfig

# The URL prefix under which docker-py mounts its requests adapter for a Unix socket.
_ADAPTER_PREFIX = "http+docker://"
_MAX_POOL_SIZE = 32


class _OnePoolAdapter(UnixHTTPAdapter):
    """A Unix socket adapter that sends all requests through one connection pool."""

    def get_connection(self, url: Any, proxies: Any = None) -> Any:
        return super().get_connection("engine", proxies)


def use_one_pool(client: docker.APIClient) -> None:
    """Make a client for a Unix socket share its connections among all URLs.

    docker-py keeps a pool for each URL, which would mean a connection for each container.
    """
    adapter = client.adapters.get(_ADAPTER_PREFIX)
    if isinstance(adapter, UnixHTTPAdapter):
        adapter.close()
        # Proxy variables and .netrc do not apply to a Unix socket.
        client.trust_env = False
        replacement = _OnePoolAdapter(adapter.socket_path, max_pool_size=_MAX_POOL_SIZE)
        client.mount(_ADAPTER_PREFIX, replacement)


def socket_path_of(container: object) -> str | None:
    """Return the Unix socket that a docker-py container's client uses, or None if there is none.

    The client's `base_url` is only a placeholder, so the path has to come from its adapter.
    """
    api: Any = getattr(getattr(container, "client", None), "api", None)
    adapter = getattr(api, "adapters", {}).get(_ADAPTER_PREFIX)
    return getattr(adapter, "socket_path", None) or None


def send_request(
    client: docker.APIClient, method: str, path: str, **options: Any
) -> requests.Response:
    """Send a request to any path of the Engine API. `options` are those of `requests`.

    docker-py has no documented call for this, but its client is a `requests.Session`.
    """
    return client.request(method, f"{client.base_url}/v{client.api_version}{path}", **options)


def is_chunked(response: requests.Response) -> bool:
    """Return whether the bytes from `raw_connection` are in HTTP's chunked encoding."""
    return bool(response.raw.chunked)


def raw_connection(response: requests.Response) -> tuple[io.BufferedReader, socket.socket]:
    """Return the buffered reader and the socket underneath a streamed response.

    Neither requests nor urllib3 exposes them. An interactive exec has to write to the socket, and
    a log is much faster to read without urllib3's handling of each chunk.
    """
    raw: Any = response.raw
    reader = raw._fp.fp
    return reader, reader.raw._sock


def registry_auth_header(client: docker.APIClient, repository: str) -> str | None:
    """Return the X-Registry-Auth value for a repository, or None if the user has no login for it.

    docker-py builds this header, from the client's `_auth_configs` and the credential helpers, only
    for its own pull and push calls. readyup sends those requests itself.
    """
    registry, _ = docker.auth.resolve_repository_name(repository)
    header = docker.auth.get_config_header(client, registry)
    return header.decode() if header else None


def split_image_name(name: str) -> tuple[str, str | None]:
    """Split an image's name into its repository and its tag or digest.

    The Engine API takes them separately, and docker-py's parser for this is undocumented.
    """
    repository, tag = docker.utils.parse_repository_tag(name)
    return repository, tag


def options_from_environment() -> dict[str, Any]:
    """Return the client options that DOCKER_HOST and the TLS variables ask for.

    The documented `docker.from_env` returns a client, but readyup needs the engine's address
    before it connects.
    """
    return dict(docker.utils.kwargs_from_env())


def current_context_name() -> str:
    """Return the context that `docker context use` has selected. No documented call does."""
    return str(get_current_context_name())


def options_from_context(name: str) -> dict[str, Any] | None:
    """Return the client options of a Docker context, or None if it does not exist.

    For a missing context, docker-py would silently use the default engine.
    """
    if ContextAPI.get_context(name) is None:
        return None
    return dict(ContextAPI.kwargs_from_context(name))


def proxy_variables(engine_url: str) -> dict[str, str]:
    """Return the proxy variables that the user's Docker configuration sets for an engine.

    docker-py adds them only to containers that are created through its own calls.
    """
    configured = load_general_config().get("proxies", {})
    chosen = configured.get(engine_url, configured.get("default", {}))
    return {k: str(v) for k, v in ProxyConfig.from_dict(chosen).get_environment().items()}
