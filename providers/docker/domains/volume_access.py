"""Chooses the container through which the shared proxy's volume is read and written."""

from __future__ import annotations

import secrets
from collections.abc import Iterator
from contextlib import contextmanager

from readyup.providers.docker.api.client import Api
from readyup.providers.docker.api.engine_kind import can_lose_data_in_copy
from readyup.supervisor.errors import ReadyupError, RefusedError
from readyup.supervisor.model.domains import SHARED_LABEL, SHARED_PROXY
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.util import clock
from readyup.supervisor.util.log import ignoring

_ROLE = "files"
# After this many seconds, a temporary container's one request has begun, or will never come.
_MAX_AGE = 10.0
_POLL_INTERVAL = 0.1


@contextmanager
def archive_endpoint(api: Api, proxy: Replica) -> Iterator[str]:
    """Yield the path of an archive API that reaches the proxy's volume.

    Another project can remove the proxy at any time. Where that would put the volume at risk, the
    path is that of a temporary container, which is never started.
    """
    if not can_lose_data_in_copy(api):
        yield f"/containers/{proxy.id}/archive"
        return
    body = {
        "Image": api.get(f"/containers/{proxy.id}/json")["Image"],
        "Entrypoint": ["never-started"],
        "Labels": {SHARED_LABEL: _ROLE},
        "HostConfig": {"VolumesFrom": [proxy.id], "NetworkMode": "none"},
    }
    name = f"{SHARED_PROXY}-{_ROLE}-{secrets.token_hex(4)}"
    container = api.call("POST", "/containers/create", body, query={"name": name})["Id"]
    try:
        yield f"/containers/{container}/archive"
    finally:
        with ignoring(ReadyupError):
            api.call("DELETE", f"/containers/{container}")


def remove_abandoned(api: Api) -> None:
    """Remove the temporary containers of killed commands. Wait for any that may be in use."""
    filters, deadline = {"label": [f"{SHARED_LABEL}={_ROLE}"]}, clock.monotonic() + _MAX_AGE
    for it in api.get("/containers/json", all=True, filters=filters):
        path = f"/containers/{it['Id']}"
        with ignoring(RefusedError):
            while api.now() - it["Created"] < _MAX_AGE and clock.monotonic() < deadline:
                clock.sleep(_POLL_INTERVAL)
                # This raises once its command has removed it.
                api.get(f"{path}/json")
            api.call("DELETE", path)
