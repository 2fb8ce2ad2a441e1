"""Tests of the cloud-init user data that instances are launched with."""

import os
import shutil
import subprocess
import sys

import pytest
import yaml

from readyup.providers.ec2.settings import InstanceSlot


def schema_check(root, path):
    libraries = f"{root}/usr/lib/python3/dist-packages:{root}/libraries"
    command = [sys.executable, root / "usr/bin/cloud-init", "schema", "--config-file", path]
    environment = {**os.environ, "PYTHONPATH": libraries}
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)


def launch_and_get_user_data(cloud, resources):
    [instance] = resources.ensure_instances([InstanceSlot("shared-1", "t3.large")]).values()
    return cloud.user_data(instance)


def test_cloud_init_accepts_the_user_data(cloud_init, cloud, resources, tmp_path):
    text, path = launch_and_get_user_data(cloud, resources(ttl=3600)), tmp_path / "user-data"
    path.write_text(text)
    checked = schema_check(cloud_init, path)
    assert (checked.returncode, checked.stderr) == (0, "")
    path.write_text(text.replace("ecdsa_public", "public"))
    assert schema_check(cloud_init, path).returncode == 1


@pytest.mark.parametrize(
    ("manager", "install"),
    [("dnf", "dnf install -y docker"), ("apt-get", "apt-get install -y docker.io")],
)
def test_the_docker_install_is_retried_after_a_failure(
    cloud, resources, tmp_path, manager, install
):
    """The script's PATH has only stubs that record their calls, and its /etc is in `tmp_path`."""
    [file] = yaml.safe_load(launch_and_get_user_data(cloud, resources()))["write_files"]
    for folder in ("etc/readyup", "bin"):
        (tmp_path / folder).mkdir(parents=True)
    for program in (manager, "ssh-keygen", "systemctl", "usermod", "sleep"):
        fail_once = "[ -e tried ] || { : >tried; exit 1; }" if program == manager else ""
        (tmp_path / "bin" / program).write_text(
            f'#!/bin/sh\n{fail_once}\necho {program} "$@" >>calls\n'
        )
        (tmp_path / "bin" / program).chmod(0o755)
    script = file["content"].replace("/etc/", f"{tmp_path}/etc/")

    environment = {"PATH": str(tmp_path / "bin")}
    subprocess.run([shutil.which("sh"), "-c", script], cwd=tmp_path, env=environment, timeout=30)

    assert (tmp_path / "calls").read_text().splitlines()[-3:] == [
        install,
        "usermod -aG docker ec2-user",
        "systemctl enable --now docker.service",
    ]
    assert (tmp_path / "etc/readyup/outcome").read_text() == "done\n"
