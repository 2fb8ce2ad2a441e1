"""The fixture that runs a deploy test once for each way that probes reach a container."""

import pytest


@pytest.fixture(params=["direct", "published"])
def route(request, project):
    """Runs a test twice: probing container addresses, then published ports (Docker Desktop)."""
    if request.param == "published":
        project.env["READYUP_PROBE_ROUTE"] = "published"
    return request.param
