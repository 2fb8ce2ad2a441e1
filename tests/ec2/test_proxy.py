"""Tests a proxied service on EC2, with a real SSH host behind each mock instance."""

import pytest

from support.traffic import Clients, Endpoint
from support.web_app import WebApp


@pytest.mark.long
@pytest.mark.timeout(600)
def test_no_request_fails_while_a_service_is_updated_and_its_instances_change(
    ec2_project, proxy_image
):
    project = ec2_project
    app = WebApp(project, project.rig)
    keys = {"x-readyup": {"instance_type": "c6i.large"}, "replicas": 1}
    app.deploy(1, **keys)
    (replica,) = app.running().values()
    endpoint = Endpoint(replica.host.public_address, app.port, project.rig.call)
    assert endpoint.ask().data["forwarded_for"] == ["192.0.2.1"]

    with Clients(endpoint) as clients:
        app.deploy(2, **keys)
        assert clients.versions_now() == {2}

        project.run("scale", "api=2")
        assert len({app.running()[name].host for name in clients.replicas_now()}) == 2

        project.run("scale", "api=1")
        assert len(clients.replicas_now()) == 1

    project.down("--volumes")
    project.assert_nothing_left()
