import pytest


@pytest.fixture(params=["direct", "published"])
def route(request, project):
    """Runs a test twice: with a route to container addresses, and as on Docker Desktop."""
    if request.param == "published":
        project.env["READYUP_PROBE_ROUTE"] = "published"
    return request.param
