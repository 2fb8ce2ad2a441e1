"""Tells apart the programs that serve the Engine API, from what they say about themselves."""

from __future__ import annotations

from readyup.providers.docker.api.client import Api


def is_podman(api: Api) -> bool:
    return "BuildahVersion" in api.info


def is_docker_desktop(api: Api) -> bool:
    return "Docker Desktop" in api.info.get("OperatingSystem", "")


def is_rootless(api: Api) -> bool:
    return any("rootless" in option for option in api.info.get("SecurityOptions") or ())


def has_containerd_store(api: Api) -> bool:
    return "containerd" in str(api.info.get("DriverStatus"))


def has_classic_store(api: Api) -> bool:
    return not (has_containerd_store(api) or is_podman(api))


def can_lose_data_in_copy(api: Api) -> bool:
    """Whether an archive request that overlaps a container's removal can empty its mounts.

    For such a request, Docker before 24 mounts the container's volumes and bind mounts inside the
    folder that the removal deletes.
    """
    return api.version < (1, 43) and not is_podman(api)


def engine_title(api: Api) -> str:
    """Return words such as `Docker 28.5.2 (rootless)`."""
    traits = {"rootless": is_rootless(api), "containerd image store": has_containerd_store(api)}
    found = ", ".join(trait for trait, applies in traits.items() if applies)
    title = f"{'Podman' if is_podman(api) else 'Docker'} {api.info.get('ServerVersion')}"
    return f"{title} ({found})" if found else title
