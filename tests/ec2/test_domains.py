"""Domains on EC2, with a real SSH host behind each mock instance."""

import pytest

from support.domains import Visitor, served, with_files


@pytest.mark.long
def test_domains_need_ingress_and_their_volume_keeps_no_instance(ec2_project):
    project, cloud = ec2_project, ec2_project.cloud
    files, root = with_files(project, "shop.test")
    project.compose(api=served(project, "api", "shop.test", proxy=files))
    assert "{port: 443, from: 0.0.0.0/0}" in project.deploy(code=2).stderr
    project.assert_nothing_left()

    project.target["ingress"] = [{"port": 443, "from": "0.0.0.0/0"}]
    project.compose(api=served(project, "api", "shop.test", proxy=files))
    project.deploy()
    (group,), (host,) = cloud.groups(project.name), project.rig.hosts
    assert 443 in [it.get("FromPort") for it in group["IpPermissions"]]
    assert Visitor(project.rig, host, "shop.test", root).name() == "api"
    project.down()
    project.assert_nothing_left()
