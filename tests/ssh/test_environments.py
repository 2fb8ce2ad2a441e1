"""Tests protection and names for environments that share an SSH host."""

import json
from contextlib import ExitStack

import pytest


@pytest.fixture
def site(ssh_project):
    ssh_project.target["hosts"] = ssh_project.target["hosts"][:1]
    return ssh_project


def idle(site):
    return site.agent("tcp=80", ready={"tcp": 80})


@pytest.mark.long
def test_the_record_stands_in_for_a_file_that_cannot_tell(site, tmp_path):
    site.target["name"] = site.name
    file = site.compose({"name": "unused"}, api=idle(site))
    site.deploy()

    assert "is deployed on remote" in site.run("status", local=True, code=1).output

    another = {"services": {"x": {"image": "x"}}}
    another["x-readyup"] = {"targets": {"remote": {"provider": "ssh", "hosts": ["127.0.0.1:1"]}}}
    (tmp_path / "compose.yaml").write_text(json.dumps(another))
    site.run("status", "-p", site.name, cwd=tmp_path)

    site.target["name"] = f"{site.name}-new"
    site.compose({"name": "unused"}, api=idle(site))
    refusal = site.deploy(code=2).stderr
    assert f"already deployed here as {site.name}." in refusal
    assert "`readyup deploy --replace --target remote`" in refusal

    file.write_text(json.dumps({"name": "unused", "services": {"api": idle(site)}}))
    assert "add the target to the file again" in site.deploy(code=2).stderr

    file.write_text("name: unused\nx-readyup: [")
    site.down()
    site.assert_nothing_left()


@pytest.mark.long
def test_two_environments_share_a_host(site):
    targets = {"staging": site.target, "prod": site.target | {"name": f"{site.name}-prod"}}
    site.target = None
    site.compose({"x-readyup": {"targets": targets}}, api=idle(site))

    with ExitStack() as stack:
        for target in targets:
            stack.callback(site.down, "--target", target)
            site.deploy("--target", target)

        prod = site.run("status", "--json", "--target", "prod").json()
        assert (prod["project"], prod["ready"]) == (f"{site.name}-prod", True)
        assert len(site.containers()) == 1


@pytest.mark.long
def test_replace_does_not_take_the_protection_away(site):
    prod = site.target | {"protected": True}
    targets = {"staging": site.target, "prod": prod, "production": prod}
    site.target = None
    site.compose({"x-readyup": {"targets": targets}}, api=idle(site))
    other = {"services": {"web": idle(site)}, "x-readyup": {"targets": targets}}
    site.write("other.yaml", json.dumps(other))
    site.deploy("--target", "prod")
    running = site.container("api").id

    for flags in ["--target", "staging"], ["--target", "prod", "-f", "other.yaml"]:
        assert "is protected" in site.deploy("--replace", *flags, code=2).stderr
    assert site.container("api").id == running

    site.deploy("--replace", "--target", "production")
    site.down("--target", "production", code=2)
    site.down("--target", "production", "--yes")
    site.assert_nothing_left()


@pytest.mark.long
def test_doctor_reports_an_engine_that_does_not_answer_once(site):
    site.compose(api=idle(site))
    host = next(it for it in site.rig.hosts if it.login == site.target["hosts"][0])
    host.run("mv", "/run/docker.sock", "/run/moved.sock")
    try:
        output = site.run("doctor", code=3).output
    finally:
        host.run("mv", "/run/moved.sock", "/run/docker.sock")

    assert output.count("No Docker engine responds") == 1


def test_doctor_does_not_ask_a_host_for_the_proxys_image_which_a_deploy_sends(site):
    site.compose(api=site.agent("http=80", ready={"http": 80}, expose=[80], proxy=True))

    result = site.run("doctor", "--json", env={"READYUP_PROXY_IMAGE": site.image("USER nobody")})

    assert {it["level"] for it in result.json()["findings"]} == {"ok"}
