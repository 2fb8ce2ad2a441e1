"""Certificates from Pebble: ordered once, kept, shared between hosts and renewed."""

import shutil

import pytest

from support.daemon import WebhookReceiver
from support.domains import Visitor, remove_shared_parts, served, shared_parts
from support.waiting import wait_for


def test_one_order_serves_two_hosts_and_outlasts_failures_and_down(project_on, rig, pebble):
    first, second = rig.hosts
    project = project_on(first, second)
    visitors = [Visitor(rig, it, "shop.test", pebble.root) for it in rig.hosts]
    # Only the host with no replica gets the challenge.
    pebble.point("shop.test", second)
    keys = {"x-readyup": {"hosts": [first.address]}}
    project.compose(pebble.settings, api=served(project, "v1", "shop.test", **keys))
    project.deploy()
    assert [it.name() for it in visitors] == ["v1", "v1"]
    certificate = visitors[0].certificate()

    project.compose(pebble.settings, api=served(project, "v2", "shop.test", "typo.test", **keys))
    with visitors[1].steadily() as answers:
        failure = project.deploy("--json", code=1).failure
    assert set(answers) == {"v1"}
    assert failure["replica"] == "typo.test"
    assert "Point the domain's A record" in failure["hint"]

    project.down()
    assert [shared_parts(it).keys() for it in rig.hosts] == [{"volume"}, {"volume"}]
    # Another operator, with no ledger and no copies, and a host that has lost its disk.
    shutil.rmtree(project.state_dir)
    remove_shared_parts(first)
    project.compose(pebble.settings, api=served(project, "v2", "shop.test", **keys))
    project.deploy()
    assert [it.certificate() for it in visitors] == [certificate, certificate]
    assert pebble.issued == 1


def test_the_daemon_renews_with_a_stream_open_and_reports_failures(
    project_on, rig, host, start_pebble
):
    pebble, project = start_pebble(lifetime=12), project_on(host, local=True)
    visitor = Visitor(rig, host, "shop.test")
    pebble.point("shop.test", host)
    with host.call(WebhookReceiver) as webhook:
        settings = {"x-readyup": pebble.settings["x-readyup"] | {"notify": webhook.url}}
        project.compose(settings, api=served(project, "v1", "shop.test"))
        project.deploy()
        first = visitor.certificate()
        with visitor.open(path="/events") as events, visitor.steadily() as answers:
            assert events.readline() == b"data: v1\n"
            pebble.point("shop.test")
            daemon = project.start("daemon")
            message = wait_for(lambda: webhook.messages, 60, "the webhook")[0]
            pebble.point("shop.test", host)
            wait_for(lambda: visitor.certificate() != first, 60, "a new certificate")
            assert visitor.status("POST", "/next") == 200
            assert events.readline() == b"data: v1\n"
    assert set(answers) == {"v1"}
    assert (message["event"], message["domain"]) == ("renewal_failing", "shop.test")
    assert "The certificate of shop.test was not renewed" in daemon.so_far().stderr


@pytest.mark.long
def test_a_failed_first_deploy_and_the_loss_of_every_host_keep_the_certificate(
    project_on, rig, host, pebble
):
    project = project_on(host, local=True)
    pebble.point("shop.test", host)
    api = served(project, "v1", "shop.test")
    project.compose(pebble.settings, api=api | {"command": ["false"]})
    assert project.deploy_failure()["reason"] == "exited"
    assert shared_parts(host).keys() == {"volume"}

    remove_shared_parts(host)
    project.compose(pebble.settings, api=api)
    project.deploy()
    assert Visitor(rig, host, "shop.test", pebble.root).name() == "v1"
    assert pebble.issued == 1


@pytest.mark.long
def test_an_authority_that_is_untrusted_or_absent_is_named(project_on, host, pebble):
    project = project_on(host, local=True)
    api = served(project, "v1", "shop.test")
    project.compose({"x-readyup": {"acme": {"directory": pebble.directory}}}, api=api)
    assert "is not trusted" in project.deploy_failure()["cause"]
    pebble.close()
    project.compose(pebble.settings, api=api)
    assert "Connection refused" in project.deploy_failure()["cause"]
    assert shared_parts(host).keys() == {"volume"}


@pytest.mark.long
def test_with_no_daemon_a_deploy_renews_a_certificate_that_is_due(
    project_on, rig, host, start_pebble
):
    pebble, project = start_pebble(lifetime=45), project_on(host, local=True)
    pebble.point("shop.test", host)
    project.compose(pebble.settings, api=served(project, "v1", "shop.test"))
    project.deploy()
    visitor = Visitor(rig, host, "shop.test", pebble.root)
    first = visitor.certificate()
    pebble.point("shop.test")
    warning = "The certificate of shop.test expires on"
    wait_for(lambda: warning in project.deploy().stderr, 60, "a renewal that fails")
    pebble.point("shop.test", host)
    project.deploy()
    assert visitor.certificate() != first
    assert pebble.issued == 2
