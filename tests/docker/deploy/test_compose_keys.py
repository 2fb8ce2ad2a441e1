"""Tests that the keys of a Compose file take effect on the deployed container."""

from support import free_port


def test_the_common_keys_reach_the_container(project):
    port = free_port()
    project.write(".env", "TAG=from-dotenv")
    project.write("api.env", "FROM_FILE=file\nBOTH=file")
    project.compose(
        {"volumes": {"data": None}},
        api=project.service(
            ["http=8000"],
            entrypoint=["python3", "/agent/program.py"],
            env_file="api.env",
            environment={"BOTH": "inline", "VERSION": "${TAG}"},
            ports=[f"127.0.0.1:{port}:8000"],
            volumes=["./agent:/agent:ro", "data:/data"],
            restart="on-failure:3",
            deploy={"resources": {"limits": {"memory": "64M", "cpus": "1.5"}}},
            stop_grace_period="1m",
            user="nobody",
            working_dir="/tmp",
            tty=True,
            logging={"driver": "json-file", "options": {"max-size": "1m"}},
        ),
    )

    project.deploy()

    assert "from-dotenv" in project.get(port)
    container = project.container("api")
    config, host = container.attrs["Config"], container.attrs["HostConfig"]
    assert {"FROM_FILE=file", "BOTH=inline"} <= set(config["Env"])
    assert (config["User"], config["WorkingDir"], config["Tty"]) == ("nobody", "/tmp", True)
    assert config["StopTimeout"] == 60
    assert (host["Memory"], host["NanoCpus"], host["Init"]) == (64 * 2**20, 1_500_000_000, True)
    assert host["RestartPolicy"] == {"Name": "on-failure", "MaximumRetryCount": 3}
    assert host["LogConfig"]["Config"]["max-size"] == "1m"
    writable = {mount["Destination"]: mount["RW"] for mount in container.attrs["Mounts"]}
    assert writable == {"/agent": False, "/data": True}
    assert container.labels["readyup.slot"] == "1"
    assert [volume.name for volume in project.volumes()] == [f"{project.name}_data"]
    assert [network.name for network in project.networks()] == [f"{project.name}_default"]


def test_a_failure_is_reported_even_if_the_log_cannot_be_read(project):
    project.compose(api=project.shell("exit 6", logging={"driver": "none"}))

    assert project.deploy_failure()["exit_code"] == 6
