import os
import shutil
import subprocess
import sys

import pytest
import yaml

from readyup.providers.ec2.settings import Seat


def schema_check(root, path):
    libraries = f"{root}/usr/lib/python3/dist-packages:{root}/libraries"
    command = [sys.executable, root / "usr/bin/cloud-init", "schema", "--config-file", path]
    environment = {**os.environ, "PYTHONPATH": libraries}
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)


def launched_with(cloud, estate):
    [instance] = estate.provide([Seat("shared-1", "t3.large")]).values()
    return cloud.user_data(instance)


def test_cloud_init_accepts_what_is_sent(cloud_init, cloud, estate, tmp_path):
    text, path = launched_with(cloud, estate(ttl=3600)), tmp_path / "user-data"
    path.write_text(text)
    checked = schema_check(cloud_init, path)
    assert (checked.returncode, checked.stderr) == (0, "")
    path.write_text(text.replace("ecdsa_public", "public"))
    assert schema_check(cloud_init, path).returncode == 1


@pytest.mark.parametrize(
    ("manager", "install"),
    [("dnf", "dnf install -y docker"), ("apt-get", "apt-get install -y docker.io")],
)
def test_docker_is_installed_at_the_second_try(cloud, estate, tmp_path, manager, install):
    """The script runs on a PATH that has only recorders, with /etc moved into the test's folder."""
    [file] = yaml.safe_load(launched_with(cloud, estate()))["write_files"]
    for folder in ("etc/readyup", "bin"):
        (tmp_path / folder).mkdir(parents=True)
    for program in (manager, "ssh-keygen", "systemctl", "usermod", "sleep"):
        busy = "[ -e tried ] || { : >tried; exit 1; }" * (program == manager)
        (tmp_path / "bin" / program).write_text(f'#!/bin/sh\n{busy}\necho {program} "$@" >>calls\n')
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
