"""Tests the Compose reader's entry points: `read_project`, `read_mapping` and `project_name`."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from readyup.supervisor.compose import project_name, read_mapping
from readyup.supervisor.errors import ConfigError

EVERY_KEY = Path(__file__).parent / "projects" / "every-key.yaml"


def test_a_mapping_is_read_like_a_file_but_without_interpolation(folder):
    folder.service("command: [echo, $$HOME]", "build: api", "x-readyup: {ready: {tcp: 80}}")
    api = {"image": "shop/api", "command": ("echo", "$HOME"), "build": Path("api")}
    data = {"services": {"api": {**api, "x-readyup": {"ready": {"tcp": 80}}}}}
    from_values, from_file = read_mapping(data, cwd=folder.path), folder.read()
    assert from_values.model == from_file.model
    assert from_values.service_settings == from_file.service_settings
    assert from_values.locate("services", "api", "build") == "services.api.build"


def test_errors_in_a_mapping_give_the_key_path():
    with pytest.raises(ConfigError) as caught:
        read_mapping({"services": {"api": {"image": "a", "prts": [], "user": b"a"}}}, name="shop")
    assert str(caught.value).splitlines() == [
        "services.api.user: this bytes cannot be converted to JSON; use text, "
        "a number, a list or a dict",
        "services.api.prts: unknown key; did you mean 'ports'?",
    ]


@pytest.mark.parametrize(
    ("text", "env_file", "name"),
    [
        ("services: {api: {imgae: '${A:?}'}}", "", "shop"),
        ("name: Store-${N}\nservices: {a: 1, a: *b}", "N=2\nnot a line\nA=${B:?}", "store-2"),
        ("services: [\n\tbroken\nname: 'store' # ours", "", "store"),
        ("name: store", "COMPOSE_PROJECT_NAME=other", "other"),
        ("name: store", "A='open\nCOMPOSE_PROJECT_NAME=other", "other"),
        (None, "COMPOSE_PROJECT_NAME=other", "other"),
    ],
)
def test_the_name_is_found_in_a_project_too_broken_to_deploy(folder, text, env_file, name):
    if text:
        folder.write(text)
    assert project_name(environ={}, cwd=folder.write(env_file, ".env").path) == name


def test_a_name_that_cannot_be_known_is_never_guessed(folder):
    def error(*files, **options):
        with pytest.raises(ConfigError) as caught:
            project_name(files, environ={}, cwd=folder.path, **options)
        return str(caught.value)

    assert project_name(["absent.yaml"], name="given", cwd=folder.path) == "given"
    assert "with -p or the file with -f" in error()
    assert "does not exist" in error("absent.yaml")
    assert "is not valid" in error(name="../up")
    folder.write("name: shop-${STAGE}")
    assert "STAGE is not set" in error()
    assert "does not exist" in error(env_files=["absent.env"])
    folder.write("name: shop-${STAGE:-dev}").write("STAGE='prod", ".env")
    assert ".env:1: STAGE: the quote is never closed" in error()


def test_secrets_and_configs_are_resolved_at_once_and_kept_out_of_repr(folder):
    document = folder.read(EVERY_KEY, environ={"FROM_SHELL": "hunter2"})
    assert document.contents == {
        "secrets/token": "hunter2",
        "configs/inline": "port=80\ncost=$5\n",
        "configs/variable": "hunter2",
    }
    assert "hunter2" not in repr(document)


def test_the_model_is_plain_json_with_no_shared_lists_or_dicts(folder):
    def dicts_and_lists(value):
        if isinstance(value, dict | list):
            yield value
            for entry in value.values() if isinstance(value, dict) else value:
                yield from dicts_and_lists(entry)

    folder.write("services: {a: {image: a, command: [a]}, b: {extends: a}}", "more.yaml")
    model = folder.read(EVERY_KEY, "more.yaml").model
    found = list(dicts_and_lists(model))
    assert json.loads(json.dumps(model)) == model
    assert {type(value) for value in found} == {dict, list}
    assert len({id(value) for value in found}) == len(found)


def test_threads_can_read_concurrently_and_change_no_process_state(folder, capfd):
    folder.service("user: $WHO-$DOT").write("DOT=1", ".env")
    before = dict(os.environ), os.getcwd()
    with ThreadPoolExecutor(8) as pool:
        users = pool.map(lambda n: folder.api(environ={"WHO": str(n)})["user"], range(64))
    assert list(users) == [f"{n}-1" for n in range(64)]
    assert (dict(os.environ), os.getcwd()) == before
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("prelude", ["", "import yaml; del yaml.CBaseLoader, yaml.CSafeDumper"])
def test_another_process_reads_the_same_without_pydantic_and_even_without_libyaml(folder, prelude):
    program = (
        f"{prelude}\nimport json, sys\nfrom readyup.supervisor.compose import read_project\n"
        "print(json.dumps(read_project(['-'], environ={'HOME': '/home/operator'}).model))\n"
        "assert 'pydantic' not in sys.modules"
    )
    text = EVERY_KEY.read_bytes()
    printed = subprocess.check_output([sys.executable, "-c", program], input=text, cwd=folder.path)
    assert printed.decode().strip() == json.dumps(folder.write(text).read().model)
