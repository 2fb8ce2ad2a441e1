"""Tests secret references against real sops and Vault, and against moto for AWS."""

import json
import os
import subprocess
import urllib.request
from contextlib import suppress

import pytest

from readyup import SecretError
from support.ec2 import environment
from support.ports import free_port
from support.secret_tools import fetch_all
from support.waiting import wait_for

AWKWARD = "a$b ${c} 'd' \"e\"\nsecond line é\n"
TOKEN = "the-root-token"


def failure(folder, environ, **variables):
    with pytest.raises(SecretError) as caught:
        fetch_all(folder.path, environ, **variables)
    assert "second line" not in str(caught.value)
    return str(caught.value)


@pytest.fixture
def sops(folder, tmp_path, sops_binary):
    """The variables with which sops can decrypt the files that this writes."""
    key, keygen = tmp_path / "key.txt", sops_binary.with_name("age-keygen")
    environ = {"PATH": str(sops_binary.parent), "HOME": str(tmp_path)}

    def run(*words):
        options = {"cwd": folder.path, "env": environ, "capture_output": True, "timeout": 60}
        return subprocess.run(words, check=True, text=True, **options).stdout

    run(keygen, "-o", key)
    recipient = run(keygen, "-y", key).strip()
    files = {
        "secrets.yaml": f"db:\n  password: {json.dumps(AWKWARD)}\n  port: 5432\nkeys: [first]\n",
        "prod.env": "TOKEN=from-dotenv\n",
        "-key.pem": AWKWARD,
    }
    for name, text in files.items():
        folder.write(text.encode(), name)
        run(sops_binary, "--encrypt", "--in-place", "--age", recipient, f"./{name}")
    folder.write((folder.path / "secrets.yaml").read_bytes(), "secrets.enc")
    return environ | {"SOPS_AGE_KEY_FILE": str(key)}


def test_sops_decrypts_values_and_whole_files(folder, sops):
    found = fetch_all(
        folder.path,
        sops,
        A="ref+sops://secrets.yaml#/db/password",
        B="ref+sops://secrets.yaml#/db/port",
        C=f"ref+sops://{folder.path}/secrets.enc#/keys/0",
        D="ref+sops://prod.env#/TOKEN",
        E="ref+sops://-key.pem",
    )

    assert found == {"A": AWKWARD, "B": "5432", "C": "first", "D": "from-dotenv", "E": AWKWARD}


def test_sops_failures(folder, sops):
    error = failure(folder, sops, A="ref+sops://secrets.yaml#/db", B="ref+sops://secrets.yaml#/no")
    assert "A from ref+sops://secrets.yaml: #/db is a mapping or a list" in error
    assert "B from ref+sops://secrets.yaml: it has no #/no" in error

    del sops["SOPS_AGE_KEY_FILE"]
    error = failure(folder, sops, A="ref+sops://secrets.yaml#/db/password")
    assert "  | Failed to get the data key" in error


@pytest.fixture(scope="session")
def vault(vault_binary, tmp_path_factory):
    """The variables that lead to a development server with some secrets."""
    address = f"127.0.0.1:{free_port()}"
    home = str(tmp_path_factory.mktemp("vault"))
    environ = {"PATH": f"{vault_binary.parent}:{os.defpath}", "HOME": home}
    flags = [f"-dev-listen-address={address}", f"-dev-root-token-id={TOKEN}", "-dev-no-store-token"]
    server = subprocess.Popen(
        [vault_binary, "server", "-dev", *flags],
        env=environ,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def post(path, body):
        url, data = f"http://{address}/v1/{path}", json.dumps(body).encode()
        with suppress(OSError):
            direct.open(urllib.request.Request(url, data, {"X-Vault-Token": TOKEN}), timeout=30)
            return True

    try:
        wait_for(lambda: post("secret/data/db", {"data": {"password": "the-first"}}), 60)
        assert post("secret/data/db", {"data": {"password": AWKWARD, "pin": 12345, "empty": ""}})
        assert post("sys/mounts/old", {"type": "kv"})
        assert post("old/db", {"data": "from-version-1"})
        yield environ | {"VAULT_ADDR": f"http://{address}", "VAULT_TOKEN": TOKEN}
    finally:
        server.kill()
        server.wait()


def test_vault_reads_both_versions_of_the_kv_engine(folder, vault):
    found = fetch_all(
        folder.path,
        vault,
        A="ref+vault://secret/db#/password",
        B="ref+vault://secret/db/pin",
        C="ref+vault://secret/db?version=1#/password",
        D="ref+vault://old/db#/data",
    )

    assert found == {"A": AWKWARD, "B": "12345", "C": "the-first", "D": "from-version-1"}


def test_vault_takes_its_address_and_token_from_the_reference(folder, vault):
    environ = {"PATH": vault["PATH"], "HOME": vault["HOME"], "OTHER": TOKEN}
    start = f"ref+vault://secret/db?address={vault['VAULT_ADDR']}"
    folder.write(f"{TOKEN}\n", "token")

    found = fetch_all(
        folder.path, environ, A=f"{start}&token_env=OTHER#/pin", B=f"{start}&token_file=token#/pin"
    )

    assert found == {"A": "12345", "B": "12345"}


def test_vault_failures(folder, vault):
    error = failure(
        folder,
        vault | {"WRONG": "a-wrong-token"},
        A="ref+vault://secret/absent#/password",
        B="ref+vault://secret/db#/empty",
        C="ref+vault://secret/db?token_env=WRONG#/password",
        D="ref+vault://secret/db?token_env=UNSET#/password",
    )

    assert "  | No value found at secret/data/absent" in error
    assert "B from ref+vault://secret/db: its value is empty" in error
    assert "permission denied" in error
    assert "D from ref+vault://secret/db: its token_env is empty or is not a valid token" in error


@pytest.fixture
def aws(monkeypatch):
    """A factory of clients for moto on loopback, which this process is set to use."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    import boto3
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    for name, value in environment(f"http://127.0.0.1:{server.get_host_and_port()[1]}").items():
        monkeypatch.setenv(name, value)
    yield boto3.Session().client
    server.stop()


@pytest.mark.ec2
def test_aws_secrets_manager_and_parameter_store(folder, aws, monkeypatch):
    secrets, parameters = aws("secretsmanager", "eu-west-1"), aws("ssm", "eu-west-1")
    arn = secrets.create_secret(Name="prod/db", SecretString="password: 0123")["ARN"]
    secrets.put_secret_value(SecretId=arn, SecretString=json.dumps({"password": AWKWARD}))
    secrets.create_secret(Name="prod/plain", SecretBinary=b"plain-value")
    aws("secretsmanager", "us-west-2").create_secret(Name="prod/plain", SecretString="elsewhere")
    for value in ("the-first", '{"rate": 1.10}'):
        parameters.put_parameter(Name="/prod/key", Value=value, Type="SecureString", Overwrite=True)

    assert "no AWS region is set" in failure(folder, {}, A="ref+awssecrets://prod/plain")
    assert fetch_all(folder.path, {}, A=f"ref+awssecrets://{arn}#/password") == {"A": AWKWARD}
    monkeypatch.setenv("AWS_DEFAULT_REGION", "eu-west-1")
    role = "arn:aws:iam::123456789012:role/deployer"
    expected = {
        "ref+awssecrets://prod/db#/password": AWKWARD,
        "ref+awssecrets://prod/db?version_stage=AWSPREVIOUS#/password": "0123",
        f"ref+awssecrets://prod/plain?role_arn={role}": "plain-value",
        "ref+awssecrets://prod/plain?region=us-west-2": "elsewhere",
        "ref+awsssm://prod/key?version=1": "the-first",
        "ref+awsssm://prod#/key": '{"rate": 1.10}',
        "ref+awsssm://prod/key?mode=singleparam#/rate": "1.10",
    }
    found = fetch_all(folder.path, {}, **{f"V{n}": it for n, it in enumerate(expected)})
    assert list(found.values()) == list(expected.values())

    error = failure(
        folder,
        {},
        A="ref+awssecrets://absent",
        B="ref+awsssm://absent",
        C="ref+awssecrets://prod/plain#/key",
        D="ref+awssecrets://prod/plain?profile=absent",
    )
    for part in ("ResourceNotFound", "ParameterNotFound", "not a JSON or YAML", "profile (absent)"):
        assert part in error
    assert "plain-value" not in error
