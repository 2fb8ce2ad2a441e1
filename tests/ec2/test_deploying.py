"""Tests of the real commands on EC2, with a real SSH host behind each mock instance."""

import re
import signal
import sys
import threading

import pytest

from support import NEVER
from support.ec2 import tags_of


def web(project, version="1", **keys):
    environment = {"VERSION": version}
    return project.agent("http=8000", ready={"tcp": 8000}, environment=environment, **keys)


def services_by_slot(project):
    """Return the services that run on each instance, by instance slot."""
    cloud = project.cloud
    return {
        slot: sorted(
            container.labels["readyup.service"]
            for container in project.containers(host=cloud.machines[instance].host)
        )
        for slot, instance in cloud.running().items()
    }


def test_instances_are_launched_and_terminated_to_match_the_revision(ec2_project):
    project, cloud = ec2_project, ec2_project.cloud

    def write(kind="c6i.large", steps=("fetch=http://api:8000/", "kit", "ready")):
        after = {"api": {"condition": "service_healthy"}}
        own = {"x-readyup": {"instance_type": kind}, "depends_on": after}
        project.compose(
            api=web(project, expose=["8000"], **{"x-readyup": {"hosts": ["an-ssh-host"]}}),
            model=project.agent(*steps, ready="status", **own),
        )

    write()
    plan = project.run("plan").stdout
    assert re.search(r"launch instance shared-1.*\n  t3.large in eu-west-1, image ami-", plan)
    assert re.search(r"instance model-1.c6i.large.*\n  c6i.large in", plan)
    assert "create readyup-store" in plan
    assert "accepts the credentials" in project.run("doctor").output
    assert "Nothing to remove" in project.run("prune").stdout
    project.assert_nothing_left()

    project.deploy()
    first = {"shared-1": ["api", "readyup-store"], "model-1.c6i.large": ["model"]}
    assert services_by_slot(project) == first
    assert [it["InstanceType"] for it in cloud.instances("running")] == ["t3.large", "c6i.large"]
    listing = project.run("ls").stdout
    assert all(instance in listing for instance in cloud.running().values())
    assert "Nothing to remove" in project.run("prune").stdout

    project.run("scale", "model=2")
    assert services_by_slot(project) == {**first, "model-2.c6i.large": ["model"]}
    assert "terminate instance model-2.c6i.large" in project.run("plan").stdout

    before = cloud.running()
    write("r6i.large", ["import=faiss"])
    verdict = project.deploy("--json", code=1).verdict
    assert verdict["teardown"]["removed"]["instance"] == 1
    assert cloud.running() == before

    project.run("rollback")
    assert services_by_slot(project) == first

    unreachable = cloud.running()["model-1.c6i.large"]
    cloud.machines[unreachable].host.disconnect()
    project.run("forget", unreachable)
    assert services_by_slot(project)["shared-1"] == ["api", "model", "readyup-store"]
    cloud.machines[unreachable].host.reconnect()
    placed = services_by_slot(project)

    cloud.hide_instance(cloud.running()["shared-1"], calls=1)
    refusal = project.down(code=2).stderr
    assert re.search(r"shared-1\) holds the volume .*store.* pass --volumes", refusal)
    assert services_by_slot(project) == placed
    cloud.fail("DeleteSecurityGroup", "DependencyViolation", times=2)
    assert "2 instances and 1 security group; nothing is left" in project.down("--volumes").stderr
    project.assert_nothing_left()
    assert project.name not in project.run("ls").stdout
    secrets = [it for it in project.state_dir.rglob("*") if it.name.startswith(("id_", "mirror"))]
    assert secrets == []


@pytest.mark.long
def test_a_killed_deploys_instance_is_adopted_and_a_second_operator_can_log_in(
    ec2_project, tmp_path
):
    project, cloud = ec2_project, ec2_project.cloud
    project.target |= {"ttl": "2h", "ssh_user": "agent"}
    project.compose(api=web(project))
    cloud.lag = 4
    answer = cloud.hold("RunInstances")
    killed = project.start("deploy")
    assert answer.reached.wait(100)
    killed.kill()
    answer.release.set()
    assert project.name in project.run("ls").stdout

    project.deploy()

    [instance] = cloud.launches
    host = cloud.machines[instance].host
    tags = tags_of(cloud.instances("running")[0])
    assert tags["readyup:host-key"] == host.host_key
    assert host.host_key not in cloud.user_data(instance)
    assert cloud.launches[instance]["InstanceInitiatedShutdownBehavior"] == "terminate"
    assert "enable --now readyup-ttl.timer" in host.run("cat", "/etc/systemctl.log")
    ends = re.search("OnCalendar=(.*)", host.run("cat", "/etc/systemd/system/readyup-ttl.timer"))
    left = int(host.run("date", "-d", ends[1], "+%s")) - int(host.run("date", "+%s"))
    assert 6900 < left <= 7200

    colleague = {"env": {"READYUP_STATE_DIR": str(tmp_path / "colleague")}}
    assert "nothing to change" in project.deploy(**colleague).stderr

    # Someone who reads the user data gets only the boot key, not the pinned host key.
    host.new_host_key()
    assert "not the one that was pinned" in project.down(code=3, **colleague).stderr
    assert cloud.running() == {"shared-1": instance}
    project.down("--volumes", **colleague)
    project.assert_nothing_left()


@pytest.mark.long
def test_racing_first_deploys_share_one_slowly_booting_instance(ec2_project, tmp_path):
    project, cloud = ec2_project, ec2_project.cloud
    project.compose(api=web(project))
    stages = {
        "host_key": "its host key",
        "login": "the login",
        "script": "cloud-init",
        "docker": "Docker",
    }
    cloud.gates = {step: threading.Event() for step in stages}
    deploys = [
        project.start("deploy", "--lock-wait", NEVER, env={"READYUP_STATE_DIR": str(tmp_path / n)})
        for n in ("ann", "bob")
    ]

    for step, stage in stages.items():
        for deploy in deploys:
            deploy.wait_for_line(f"shared-1: waiting for {stage}")
        cloud.gates[step].set()

    for deploy in deploys:
        deploy.wait().expect(0)
    assert len(cloud.launches) == 1
    assert services_by_slot(project) == {"shared-1": ["api"]}
    project.down()
    project.assert_nothing_left()


def test_a_first_deploy_that_gets_no_hosts_leaves_nothing(ec2_project):
    project, cloud = ec2_project, ec2_project.cloud
    project.compose(api=web(project, replicas=2, ports=["80:8000"], proxy=False))
    assert "need port 80/tcp" in project.deploy(code=2).stderr
    assert cloud.launches == {}

    project.target["count"] = 2
    project.compose(api=web(project))
    cloud.gates = {"host_key": threading.Event()}
    cloud.fail("RunInstances", "InsufficientInstanceCapacity", status=500, skip=1)
    result = project.deploy(code=3)
    assert "InsufficientInstanceCapacity" in result.stderr
    assert "Removed 1 instance and 1 security group; nothing is left" in result.stderr
    project.assert_nothing_left()

    cloud.clear_faults()
    deploy = project.start("deploy")
    deploy.wait_for_line("waiting for its host key")
    deploy.signal(signal.SIGINT)
    deploy.wait().expect(130)
    project.assert_nothing_left()

    project.target |= {"count": 1, "instance_timeout": 1}
    project.compose(api=web(project))
    cloud.denied = {"TerminateInstances"}
    message = project.deploy(code=4).stderr
    [instance] = cloud.running().values()
    assert re.search(rf"{instance} \(shared-1\) was still waiting for (SSH|its host key)", message)
    assert f"instance {instance} (AWS refused TerminateInstances" in message
    assert instance in project.run("ls").stdout

    cloud.clear_faults()
    cloud.gates, cloud.broken_units = {}, ["docker.service"]
    del project.target["instance_timeout"]
    project.compose(api=web(project))
    deploy = project.start("deploy")
    deploy.wait_for_line("Waiting up to 30s, which AWS needs")
    project.skip_wait_after_teardown()
    message = deploy.wait().expect(3).stderr
    assert "Finishing an interrupted teardown" in message
    assert re.search("could not be set up: .*Job for docker.service failed", message)
    project.assert_nothing_left()
    assert project.name not in project.run("ls").stdout


@pytest.mark.parametrize("count", [pytest.param(1, marks=pytest.mark.long), 2])
def test_the_daemon_replaces_a_reclaimed_instance(ec2_project, count):
    project, cloud = ec2_project, ec2_project.cloud
    project.target |= {"count": count, "spot": True, "private_addresses": True}
    project.compose(api=web(project, replicas=2))
    project.deploy()
    daemon = project.start("daemon")
    daemon.wait_for_line("Watching .* revision 1")
    before, placed = cloud.running(), services_by_slot(project)
    lost = cloud.machines[before["shared-1"]].host
    survivors = {it.id for it in project.containers() if it.host is not lost}
    alone = count == 1
    # The first replacement fails: for lack of capacity with one instance, and at boot with two.
    cloud.fail("RunInstances", "InsufficientInstanceCapacity", status=500, times=4 if alone else 0)
    cloud.broken_units = [] if alone else ["docker.service"]

    cloud.reclaim(before["shared-1"])

    daemon.wait_for_line(rf"{before['shared-1']} \(shared-1\) is terminated.*; replacing it")
    daemon.wait_for_line("InsufficientInstanceCapacity" if alone else "could not be set up")
    cloud.broken_units = []
    daemon.wait_for_line("is 2/2 ready: revision 2")
    assert services_by_slot(project) == placed
    assert len(cloud.launches) == (2 if alone else 4)
    assert cloud.machines[cloud.running()["shared-1"]].host.address == lost.address
    assert survivors <= {container.id for container in project.containers()}
    assert project.status()["revision"] == 2

    project.down()
    daemon.signal(signal.SIGTERM)
    daemon.wait().expect(0)
    project.assert_nothing_left()


@pytest.mark.long
def test_an_instance_is_not_replaced_if_it_is_stopped_or_expired_or_the_revision_is_outdated(
    ec2_project,
):
    project, cloud = ec2_project, ec2_project.cloud
    project.target["ttl"] = "1h"
    project.compose(api=web(project))
    project.deploy()
    [instance] = cloud.launches
    cloud.ec2.stop_instances(InstanceIds=[instance])
    assert "Its disk is intact, so it is not replaced" in project.deploy(code=3).stderr

    [claim] = [it for it in cloud.parameters(project.name) if it["Name"].endswith("shared-1")]
    past = re.sub(r'"expires": [\d.]+', '"expires": 1', claim["Value"])
    cloud.ssm.put_parameter(Name=claim["Name"], Value=past, Type="String", Overwrite=True)
    cloud.reclaim(instance)
    daemon = project.start("daemon")
    daemon.wait_for_line("`ttl` has expired, so no instance is replaced")
    daemon.kill()

    # As if a colleague had deployed since this machine copied the ledger.
    mark = claim["Name"].replace("shared-1", "revision")
    cloud.ssm.put_parameter(Name=mark, Value='{"digest": "new"}', Type="String", Overwrite=True)
    project.run("scale", "api=2", code=2)
    assert len(cloud.launches) == 1
    project.down()
    project.assert_nothing_left()


def test_an_instance_with_data_is_kept_when_no_service_needs_it(ec2_project):
    project, cloud = ec2_project, ec2_project.cloud
    own = {"volumes": ["data:/data"], "x-readyup": {"instance_type": "r6i.large"}}
    project.compose({"volumes": {"data": {}}}, db=project.agent("import=faiss", **own))
    project.deploy("--keep-failed", code=1)
    kept = cloud.running()
    assert list(kept) == ["shared-1", "db-1.r6i.large"]

    project.compose(api=web(project))
    assert f"holds the volume {project.name}_data, so it keeps running" in project.deploy().stderr
    assert services_by_slot(project) == {"shared-1": ["api"], "db-1.r6i.large": []}
    assert cloud.running() == kept


def test_down_refuses_to_terminate_an_instance_with_a_writable_bind_mount(ec2_project):
    project = ec2_project
    project.compose(api=web(project, volumes=["/home/uploads:/uploads", "/tmp:/scratch"]))
    project.deploy()

    assert "holds the writable folder /home/uploads. Nothing" in project.down(code=2).stderr
    project.down("--volumes")
    project.assert_nothing_left()


def test_a_missing_boto3_is_named(ec2_project):
    ec2_project.compose(api=web(ec2_project))
    program = "import sys; sys.modules['boto3'] = None; from readyup.cli import main; main()"
    result = ec2_project.spawn(sys.executable, "-c", program, "deploy", "--target", "remote").wait()
    assert "needs boto3, which is not installed" in result.expect(3).stderr


@pytest.mark.long
def test_a_daemon_run_by_hand_replaces_an_instance_beside_installed_ones(ec2_project):
    project, cloud = ec2_project, ec2_project.cloud
    project.target |= {"count": 2, "spot": True, "private_addresses": True}
    project.compose(api=web(project, replicas=2))
    project.deploy()
    project.run("daemon", "--install")
    daemon = project.start("daemon")
    daemon.wait_for_line("Standing by: readyup daemon --install")

    cloud.reclaim(cloud.running()["shared-1"])

    daemon.wait_for_line("is 2/2 ready: revision 2", 300)
    assert [it["state"] for it in project.status()["daemons"]] == ["running", "running"]
    # The daemon's mount of its ledger is no data, so this needs no --volumes.
    project.down()
    assert cloud.running() == {}
