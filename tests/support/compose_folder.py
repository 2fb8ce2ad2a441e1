"""The `folder` fixture: a Compose project on disk, which readyup and the real Compose can read."""

import json
import subprocess
from textwrap import dedent

import pytest

from readyup.supervisor.compose import read_project, render_config
from readyup.supervisor.errors import ConfigError

ENVIRON = {"HOME": "/home/operator"}


def differences(ours, theirs, path=""):
    if isinstance(ours, dict) and isinstance(theirs, dict):
        for key in sorted(ours.keys() | theirs.keys()):
            yield from differences(ours.get(key, ...), theirs.get(key, ...), f"{path}.{key}")
    elif ours != theirs:
        yield f"{path}: we have {ours!r}, Compose has {theirs!r}"


class Folder:
    """A project's folder, read by readyup or by the real Compose with the same arguments."""

    def __init__(self, path, request):
        self.path = path
        self._request = request

    def write(self, text, name="compose.yaml"):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text if isinstance(text, bytes) else dedent(text).lstrip("\n").encode())
        return self

    def service(self, *lines):
        """Write a project whose one service, `api`, has these keys from line 4 on."""
        body = "".join(f"    {line}\n" for line in lines)
        return self.write(f"services:\n  api:\n    image: shop/api\n{body}")

    def read(self, *files, environ=(), cwd=".", **options):
        environ = {**ENVIRON, **dict(environ)}
        return read_project(files, environ=environ, cwd=self.path / cwd, **options)

    def api(self, **options):
        return self.read(**options).model["services"]["api"]

    def error(self, *files, **options):
        with pytest.raises(ConfigError) as caught:
            self.read(*files, **options)
        return str(caught.value)

    def readyup_model(self, *files, **options):
        return json.loads(render_config(self.read(*files, **options).model, as_json=True))

    def compose_model(self, *files, **options):
        done = self.compose_config(*files, **options)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def same_model(self, *files, **options):
        """Check that readyup and Compose read the same model, and return it."""
        model = self.readyup_model(*files, **options)
        found = list(differences(model, self.compose_model(*files, **options)))
        assert found == [], "\n".join(found)
        return model

    def compose_config(
        self, *files, environ=(), cwd=".", name=None, env_files=(), profiles=(), services=()
    ):
        assert "compose_binary" in self._request.fixturenames, "the test must ask for this fixture"
        argv = [self._request.getfixturevalue("compose_binary")]
        argv += [f"--file={file}" for file in files]
        argv += [f"--env-file={file}" for file in env_files]
        argv += [f"--profile={profile}" for profile in profiles]
        argv += [f"--project-name={name}"] if name else []
        return subprocess.run(
            [*argv, "config", "--format=json", *services],
            cwd=self.path / cwd,
            env={**ENVIRON, **dict(environ)},
            capture_output=True,
            text=True,
            timeout=60,
        )


@pytest.fixture
def folder(tmp_path, request):
    path = tmp_path / "shop"
    path.mkdir()
    return Folder(path, request)
