"""Pulls an image. A pull succeeds only if the engine confirms it and reports no error."""

from __future__ import annotations

import threading
import time
from contextlib import closing

from readyup.providers.docker.api.client import Api
from readyup.supervisor.errors import ImageError, RefusedError, UnavailableError
from readyup.supervisor.events import Emit, Progress
from readyup.supervisor.model.image_tags import split_image_name
from readyup.supervisor.util.text import one_line

_IDLE_TIMEOUT = 600.0
_PROGRESS_INTERVAL = 0.25
_HINTS = {
    "no matching manifest": (
        "The image has no variant for this engine's CPU; set `platform` to pull another one."
    ),
    "toomanyrequests": "The registry limits pulls; `docker login` raises the limit.",
    "denied": "Check the image's name; if it is private, run `docker login`.",
    "unauthorized": "Run `docker login` for its registry.",
    "not found": "Check the image's name and tag.",
    "manifest unknown": "Check the image's name and tag.",
    "no space left": "The engine's disk is full; `docker system df` shows what is using the space.",
}


def pull(
    api: Api, service: str, name: str, platform: str, emit: Emit, abort: threading.Event
) -> None:
    repository, tag = split_image_name(name)
    query = {"fromImage": repository, "tag": tag or "latest", "platform": platform or None}
    emit(Progress(name, "pulling"))
    try:
        headers = credentials(repository)
        body = api.stream(
            "POST", "/images/create", query=query, idle_timeout=_IDLE_TIMEOUT, headers=headers
        )
        layers: dict[str, tuple[int, int]] = {}
        reported_at, complete = 0.0, False
        with closing(body):
            for message in body.messages():
                if abort.is_set():
                    return
                if problem := message.get("errorDetail") or message.get("error"):
                    raise RefusedError(
                        problem.get("message") if isinstance(problem, dict) else problem
                    )
                status, detail = message.get("status", ""), message.get("progressDetail") or {}
                complete |= status.startswith(("Status:", "Digest:"))
                if status == "Downloading" and detail.get("total", 0) > 0:
                    layers[message["id"]] = detail.get("current", 0), detail["total"]
                elif status == "Download complete" and message.get("id") in layers:
                    layers[message["id"]] = (layers[message["id"]][1],) * 2
                if layers and time.monotonic() - reported_at > _PROGRESS_INTERVAL:
                    reported_at = time.monotonic()
                    done, total = map(sum, zip(*layers.values(), strict=True))
                    emit(Progress(name, "pulling", done, total))
        if not complete:
            raise UnavailableError(
                f"The pull of {name} was interrupted: the engine at {api.name} ended its response "
                "early."
            )
    except RefusedError as error:
        emit(Progress(name, "not pulled", finished=True))
        reason = one_line(str(error))
        raise ImageError(service, f"the pull of {name} failed: {reason}", remedy(reason)) from error
    emit(Progress(name, "pulled", finished=True))


def remedy(reason: str) -> str:
    """Return a hint for the engine's or the registry's error message."""
    default = "Check that the engine can reach the registry, or load the image with `docker load`."
    return next((hint for phrase, hint in _HINTS.items() if phrase in reason.lower()), default)


def credentials(repository: str) -> dict[str, str]:
    """Return the headers that log in to a repository's registry, if the user has a login."""
    from readyup.providers.docker.api.docker_py_workarounds import registry_auth_header

    header = registry_auth_header(repository)
    return {"X-Registry-Auth": header} if header else {}
