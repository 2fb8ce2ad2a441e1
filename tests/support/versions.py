"""Services for update tests, which carry a version, and helpers that show which version runs."""

from support.standins import REDIS_IMAGE
from support.waiting import wait_for

HTTP = {"http": {"port": 8000}}


def server(project, version, *steps, **keys):
    """An HTTP server that reports its version. Two versions of it can run at the same time."""
    environment = {"VERSION": str(version), **keys.pop("environment", {})}
    return project.agent(*(steps or ["http=8000"]), environment=environment, ready=HTTP, **keys)


def broken(project, version, *steps, **keys):
    return server(project, version, *steps, "raise=this version is broken", **keys)


def database(project, version, **keys):
    """A Redis that saves its data only when it is stopped gracefully."""
    command = ["redis-server", "--dir", "/data", "--save", "3600 1", "--protected-mode", "no"]
    environment = {"VERSION": str(version)}
    return project.service(
        command, image=REDIS_IMAGE, environment=environment, ready={"tcp": 6379}, **keys
    )


def version_of(container):
    return dict(e.split("=", 1) for e in container.attrs["Config"]["Env"]).get("VERSION")


def policy_of(container):
    return container.attrs["HostConfig"]["RestartPolicy"]["Name"]


def ids(project, service=None):
    return {container.id for container in project.containers(service)}


def runs(project, service=None):
    """Return a value that changes when a container is replaced, stopped or restarted."""
    return {
        (container.id, container.status, container.attrs["State"]["StartedAt"])
        for container in project.containers(service)
    }


def versions(project):
    """Return every container as (service, version, status)."""
    found = project.containers()
    return sorted((c.labels["readyup.service"], version_of(c), c.status) for c in found)


def outcomes(project):
    history = project.run("history", "--json").json()
    return history["current"], [entry["outcome"] for entry in history["revisions"]]


def ledger_folder(project):
    (folder,) = project.state_dir.glob(f"local/*/{project.name}")
    return folder


def started(project, service, version):
    """Wait until a container of that version runs, and return it."""

    def find():
        running = (c for c in project.containers(service) if c.status == "running")
        return next((c for c in running if version_of(c) == str(version)), None)

    return wait_for(find, 60, f"version {version} of {service}")


def lifecycle(events):
    """Return only the `start` and `die` events among those of `Project.watching`."""
    return [(action, service) for action, service in events if action in ("start", "die")]
