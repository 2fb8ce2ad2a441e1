"""Tests secret references with commands and a stand-in for 1Password."""

import logging
import os
import signal
import threading

import pytest

from readyup import ConfigError, Interrupted, SecretError
from readyup.project import Project, Selection
from readyup.supervisor.compose.to_spec import spec_of
from readyup.supervisor.model.secrets import secrets_of
from readyup.supervisor.planner.deploy.rotated_secrets import rotated_secrets
from readyup.supervisor.references.syntax import Source
from readyup.supervisor.references.tools import Conditions, run_tool
from readyup.supervisor.references.values import FetchError
from support.processes import is_running
from support.secret_tools import OnePassword, fetch_all, python_command, read_fetching
from support.waiting import wait_for

AWKWARD = " a$b ${c} $$ 'd' \"e\" \\n #f\nsecond line é\n"


@pytest.fixture
def op(tmp_path):
    return OnePassword(tmp_path / "op")


def failure(folder, environ=(), **variables):
    with pytest.raises(SecretError) as caught:
        fetch_all(folder.path, dict(environ), **variables)
    return str(caught.value)


def test_a_value_stays_as_it_is(folder, op):
    op.store("prod/my item/key", AWKWARD)
    printing = python_command(f"import os; os.write(1, {AWKWARD.encode()!r} + b'\\n')")

    found = fetch_all(folder.path, op.environ, A="op://prod/my item/key", B=printing, C="<$A>")

    assert found == {"A": AWKWARD, "B": AWKWARD, "C": f"<{AWKWARD}>"}


def test_a_command_runs_in_the_projects_folder_with_no_shell(folder, op):
    folder.write("from a file", "value")

    found = fetch_all(
        folder.path,
        op.environ,
        A={"command": ["echo", "a; $$(b) *"]},
        B={"command": ["cat", "value"]},
    )

    assert found == {"A": "a; $(b) *", "B": "from a file"}


def test_only_what_the_active_services_use_is_fetched_and_each_source_once(folder, op):
    for name in ("key", "listed", "file", "secret", "port"):
        op.store(f"prod/app/{name}", "8080" if name == "port" else f"value of {name}")
    folder.write("F=${IN_FILE}", "api.env").write(
        """
        x-debug: &debug {A: "${INACTIVE:?}"}
        services:
          api:
            image: shop/api
            environment: ["A=${ONE:?}", B=$TWO, LISTED]
            env_file: api.env
            secrets: [token]
            ports: ["${PORT}:80"]
          debug: {image: shop/debug, profiles: [debug], environment: *debug}
        secrets: {token: {environment: FOR_SECRET}}
        x-readyup:
          variables:
            STAGE: prod
            ONE: op://${STAGE}/app/key
            TWO: op://prod/app/key
            LISTED: op://prod/app/listed
            IN_FILE: op://prod/app/file
            FOR_SECRET: op://prod/app/secret
            PORT: op://prod/app/port
            INACTIVE: op://prod/app/inactive
            UNUSED: op://prod/app/unused
          targets:
            other: {provider: ssh, hosts: [a], variables: {ONE: "op://other/app/key"}}
        """
    )

    spec = spec_of(read_fetching(folder.path, op.environ))

    used = ("file", "key", "listed", "port", "secret")
    assert op.take_calls() == [f"op://prod/app/{name}" for name in used]
    config = spec.services["api"].config
    assert config["environment"]["F"] == "value of file"
    assert config["environment"]["LISTED"] == "value of listed"
    assert config["ports"][0]["published"] == "8080"
    assert spec.contents["secrets/token"] == "value of secret"
    assert "not-fetched" not in repr([spec, spec.settings.written])
    assert {"value of file", "value of listed", "8080"} <= set(secrets_of(spec))


def test_a_value_from_the_shell_or_a_tool_is_never_a_reference(folder, op):
    op.store("a/b/c", "op://x/y/z")

    found = fetch_all(folder.path, op.environ | {"S": "op://a/b/d"}, A="$S", B="op://a/b/c")

    assert found == {"A": "op://a/b/d", "B": "op://x/y/z"}
    assert op.take_calls() == ["op://a/b/c"]


def test_sources_are_read_in_parallel(folder):
    # Each end of a named pipe waits for the other.
    os.mkfifo(folder.path / "pipe")
    reader = python_command("print(open('pipe').read())")
    writer = python_command("open('pipe', 'w').write('passed'); print('written')")

    found = fetch_all(folder.path, {"READYUP_FETCH_TIMEOUT": "30s"}, A=reader, B=writer)

    assert found == {"A": "passed", "B": "written"}


def test_a_failure_shows_stderr_and_never_stdout(folder, op, caplog):
    caplog.set_level(logging.DEBUG, "readyup")
    op.store("a/b/good", "a-good-value")
    failing = python_command(
        """
        import sys
        print("half-a" + "-secret")
        sys.exit("\\x1b[31mlocked: half-a" + "-secret, a-good" + "-value")
        """
    )

    error = failure(folder, op.environ, A=failing, B="op://a/b/absent", C="op://a/b/good")

    assert ": it exited with code 1.\n  | locked: ***, ***\n" in error
    assert "Cannot fetch B from op://a/b/absent: it exited with code 1.\n  | [ERROR]" in error
    assert error.endswith("Nothing was touched.")
    assert "reading op://a/b/good" in caplog.text
    assert "half-a-secret" not in error + caplog.text


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("print()", "its value is empty"),
        ("print('  ')", "its value is empty"),
        ("print('a\\0b')", "contains a NUL"),
        ("import os; os.write(1, b'\\xff')", "is not UTF-8"),
        ("while True: print('x' * 9999)", "its output is over the limit of 1 MiB"),
        ("import os; os.kill(os.getpid(), 9)", "it was killed by signal 9"),
        ("import sys; sys.exit('e' * 9_000_000)", "it exited with code 1"),
    ],
)
def test_an_unusable_result_is_an_error(folder, source, message):
    error = failure(folder, A=python_command(source))

    assert message in error
    assert len(error) < 5000


def test_a_missing_tool_is_named(folder):
    assert "'op' was not found" in failure(folder, {"PATH": str(folder.path)}, A="op://a/b/c")


def test_an_argument_that_the_locale_cannot_encode_is_an_error(folder):
    source = Source("command", ("echo", "\ud800"))

    with pytest.raises(FetchError, match="use a UTF-8 locale"):
        run_tool(source, Conditions(str(folder.path), os.environ, 60, threading.Event()))


@pytest.mark.parametrize(
    ("keys", "path"),
    [
        ("image: 'a:${A}'", "services.api.image"),
        ("image: a, labels: {a: $A}", "services.api.labels"),
        ("image: a, container_name: $A", "services.api.container_name"),
        ("build: {context: ., tags: ['a:${A}']}", "services.api.build.tags"),
        ("image: a, volumes: ['data:/data']", "volumes.data.name"),
    ],
)
def test_a_fetched_value_in_a_name_or_a_label_is_reported(folder, op, keys, path):
    op.store("a/b/c", "hunter2")
    folder.write(
        f"""
        services: {{api: {{{keys}, environment: [A]}}}}
        volumes: {{data: {{name: $A}}}}
        x-readyup: {{variables: {{A: "op://a/b/c"}}}}
        """
    )

    [warning] = read_fetching(folder.path, op.environ).warnings

    assert warning.startswith(f"{path} contains the fetched value of A,")


def test_a_tool_that_hangs_is_killed_with_its_children(folder, op):
    script = "echo waiting >&2; sleep 600 & echo $$! >pid; wait"

    error = failure(
        folder, op.environ | {"READYUP_FETCH_TIMEOUT": "1s"}, A={"command": ["sh", "-c", script]}
    )

    assert "it timed out after 1s" in error
    assert "  | waiting" in error
    wait_for(lambda: not is_running(int((folder.path / "pid").read_text())))


def test_an_agent_that_the_tool_leaves_running_is_not_waited_for(folder, op):
    script = "sleep 600 & echo $$! >pid; echo a-value"

    found = fetch_all(folder.path, op.environ, A={"command": ["sh", "-c", script]})

    os.kill(int((folder.path / "pid").read_text()), signal.SIGKILL)
    assert found == {"A": "a-value"}


def test_an_interrupt_ends_the_fetch_and_the_tool(folder, op):
    cancel, pid = threading.Event(), folder.path / "pid"
    threading.Thread(target=lambda: (wait_for(pid.exists), cancel.set())).start()
    script = "echo $$$$ >new; mv new pid; exec sleep 600"

    with pytest.raises(Interrupted):
        fetch_all(folder.path, op.environ, cancel, A={"command": ["sh", "-c", script]})

    wait_for(lambda: not is_running(int(pid.read_text())))


@pytest.mark.parametrize(
    "keys",
    [
        "ports: [$PLAIN]",
        "networks: [$PLAIN]",
        "env_file: $PLAIN",
        "mem_limit: $MADE",
        "cpus: $PLAIN",
    ],
)
def test_an_error_in_the_file_does_not_quote_a_fetched_value(folder, op, keys):
    op.store("a/b/c", "hunter2-hunter2")
    folder.write(
        f"""
        services: {{api: {{image: a, {keys}}}}}
        x-readyup: {{variables: {{PLAIN: "op://a/b/c", MADE: "x$PLAIN"}}}}
        """
    )

    with pytest.raises(ConfigError, match=r"compose\.yaml:1: services\.api") as caught:
        read_fetching(folder.path, op.environ)

    assert op.take_calls() == ["op://a/b/c"]
    assert "hunter2" not in str(caught.value)


def test_a_mistake_in_the_file_is_reported_before_any_fetch(folder, op):
    folder.write(
        """
        services: {api: {imgae: a, environment: {A: $URL}}}
        x-readyup: {variables: {PLAIN: "op://a/b/c", URL: "x/$PLAIN"}}
        """
    )

    with pytest.raises(ConfigError, match="did you mean 'image'"):
        read_fetching(folder.path, op.environ)

    assert op.take_calls() == []


def test_a_value_that_is_checked_can_be_made_from_several_references(folder, op):
    for name, value in {"outer": "8080", "inner": "8000", "path": "/srv/data"}.items():
        op.store(f"a/b/{name}", value)
    folder.write(
        """
        services: {api: {image: a, ports: ["$A:$B"], volumes: ["$C:/data"]}}
        x-readyup: {variables: {A: "op://a/b/outer", B: "op://a/b/inner", C: "op://a/b/path"}}
        """
    )

    api = read_fetching(folder.path, op.environ).model["services"]["api"]

    assert (api["ports"][0]["published"], api["ports"][0]["target"]) == ("8080", 8000)
    assert (api["volumes"][0]["type"], api["volumes"][0]["source"]) == ("bind", "/srv/data")


def test_config_fetches_only_to_show_or_to_validate(folder, op, monkeypatch):
    op.store("a/b/c", "hunter2-hunter2")
    op.store("a/b/url", "https://example.com/hook-path")
    folder.write(
        """
        services: {api: {image: "a:$PLAIN", environment: {name: "x${PLAIN}y", target: $URL}}}
        x-readyup: {notify: $URL, variables: {PLAIN: "op://a/b/c", URL: "op://a/b/url"}}
        """
    )
    monkeypatch.setenv("PATH", op.environ["PATH"])
    project = Project(Selection([folder.path / "compose.yaml"]))

    api = project.config()["services"]["api"]

    assert (api["image"], api["environment"]) == ("a:***", {"name": "x***y", "target": "***"})
    assert op.take_calls() == ["op://a/b/url"]
    assert project.config(show_secrets=True)["services"]["api"]["image"] == "a:hunter2-hunter2"


def test_a_value_that_is_too_short_to_mask_is_warned_of(folder, op):
    op.store("a/b/c", "abc")
    fetch_all(folder.path, op.environ, PIN="op://a/b/c")

    warnings = read_fetching(folder.path, op.environ).warnings

    assert warnings == ("the value of PIN is too short to be masked",)


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("op://vault/item", "must be like op://VAULT/ITEM/[SECTION/]FIELD"),
        ("op://vault/${ABSENT:-}/field", "must be like op://"),
        ("ref+gcpsecrets://a/b", "is not one of op://, ref+awssecrets://"),
        ("ref+vault://secret", "has an empty path or key"),
        ("ref+vault://secret/db", "has an empty path or key"),
        ("postgres://a:ref+vault://secret/db#/key+@db", "has a secret reference inside other text"),
        ("Bearer op://a/b/c", "has a secret reference inside other text"),
        ("ref+sops://a.yaml#/", "has an empty path or key"),
        ("ref+vault://a/b?secret_id=hunter2#/c", "has the unknown option 'secret_id'"),
        ("ref+awsssm://a?version=new", "has a version that is not a number"),
        ("ref+sops://a?format=toml", "has an invalid format"),
        ({"command": "bw get"}, "its command must be a list"),
        ({"command": []}, "names no program"),
        (["bw", "get"], "must be text, a secret reference or {command"),
        ({"command": ["bw", "--session=$OTHER"]}, "uses another secret"),
    ],
)
def test_a_malformed_reference_is_an_error_before_any_fetch(folder, op, written, message):
    with pytest.raises(ConfigError) as caught:
        fetch_all(folder.path, op.environ, A=written, OTHER="op://a/b/c")

    assert f"x-readyup.variables.A: {message}" in str(caught.value)
    assert "hunter2" not in str(caught.value)
    assert op.take_calls() == []


def test_rotated_secrets_are_those_whose_earlier_value_is_no_longer_used(folder, op):
    def revision(fetched, **variables):
        op.store("a/b/c", fetched)
        fetch_all(
            folder.path, op.environ, **{"PLAIN": "op://a/b/c", "URL": "x/$PLAIN", **variables}
        )
        return spec_of(read_fetching(folder.path, op.environ))

    first = revision("first-value", API_KEY="key-1", LEVEL="info", OLD_TOKEN="gone")
    same = revision("first-value", API_KEY="key-1", LEVEL="debug", NEW_TOKEN="added")
    literal = revision("unused", PLAIN="written-value", API_KEY="key-1")

    assert rotated_secrets(same, first) == []
    assert rotated_secrets(revision("second-value", API_KEY="key-2"), first) == ["API_KEY", "PLAIN"]
    assert rotated_secrets(first, literal) == ["PLAIN"]
    assert rotated_secrets(literal, first) == ["PLAIN"]
