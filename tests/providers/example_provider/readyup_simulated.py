"""An example of a provider in a package of its own. It deploys to the simulator's engine."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict

from readyup.providers.docker.backend import docker_backend
from readyup.providers.local.backend import LocalPlacement
from readyup.providers.local.endpoint import Endpoint
from readyup.providers.local.network_access import connect
from readyup.supervisor.backend.plugins import Provider
from readyup.supervisor.state.storage import LocalStorage


class SimulatedTarget(BaseModel):
    """The keys of a target whose provider is `simulated`."""

    model_config = ConfigDict(extra="forbid")

    provider: Literal["simulated"]
    engine: str
    ledgers: Path


def open_backend(target):
    settings = SimulatedTarget(**target.settings)
    engine = connect(Endpoint({"base_url": settings.engine}))
    return docker_backend(
        runtime=engine,
        images=engine,
        placement=LocalPlacement(),
        state=lambda project: LocalStorage(settings.ledgers / project),
        doctor=engine.run_checks,
    )


PROVIDER = Provider(settings=SimulatedTarget, open_backend=open_backend)
