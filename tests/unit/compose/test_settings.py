"""Tests how the `x-readyup` settings of projects and services are validated and normalised."""

import pytest

from readyup.supervisor.errors import ConfigError


@pytest.mark.parametrize(
    ("written", "probes"),
    [
        ("status", [{"kind": "status"}]),
        ("[running, healthcheck]", [{"kind": "running"}, {"kind": "healthcheck"}]),
        ("http", [{"kind": "http"}]),
        ("{http: '${PORT}'}", [{"kind": "http", "port": 8000}]),
        ("{http: {path: ok, status: 204}}", [{"kind": "http", "path": "/ok", "status": [204]}]),
        ("{http: {path: '/a b/é?q=%20'}}", [{"kind": "http", "path": "/a%20b/%C3%A9?q=%20"}]),
        (
            "{http: {status: [200, '401'], json: {ok: true}, headers: {X-Try: 1}}}",
            [
                {
                    "kind": "http",
                    "status": [200, 401],
                    "json": {"ok": True},
                    "headers": {"X-Try": "1"},
                }
            ],
        ),
        ("{tcp: '${PORT}'}", [{"kind": "tcp", "port": 8000}]),
        ("{log: '^up$$'}", [{"kind": "log", "pattern": "^up$"}]),
        ("{exec: [test, 1]}", [{"kind": "exec", "command": ["test", "1"]}]),
        ("[mcp, {a2a: }]", [{"kind": "mcp"}, {"kind": "a2a"}]),
        ("{agentcore: {port: 1, path: /p}}", [{"kind": "agentcore", "port": 1, "path": "/p"}]),
        ("{langgraph: 2024}", [{"kind": "langgraph", "port": 2024}]),
    ],
)
def test_probes_are_normalised(folder, written, probes):
    document = folder.service(f"x-readyup: {{ready: {written}}}").read(environ={"PORT": "8000"})
    assert document.service_settings == {"api": {"ready": probes}}


def test_only_the_settings_in_the_file_are_returned(folder):
    document = folder.write("""
        x-readyup:
          timeout: 1m30s
          store: {url: "rediss://:pw@cache:6380/1"}
          notify: https://hooks.example/a
          targets: {prod: {provider: ssh, hosts: [a]}}
        services:
          plain: {image: a}
          job:
            image: a
            x-readyup: {job: "${ON}", start_retries: "${N}", settle: 0, heartbeat_timeout: "${N}"}
    """).read(environ={"ON": "true", "N": "2"})
    assert document.settings == {
        "timeout": 90.0,
        "store": {"url": "rediss://:pw@cache:6380/1"},
        "notify": {"url": "https://hooks.example/a", "headers": {}},
        "targets": {"prod": {"provider": "ssh", "hosts": ["a"]}},
    }
    assert document.service_settings == {
        "plain": {},
        "job": {"job": True, "start_retries": 2, "settle": 0.0, "heartbeat_timeout": 2.0},
    }
    assert document.warnings == ()


def test_an_override_replaces_a_probe_and_keeps_other_keys(folder):
    folder.service("x-readyup: {ready: {http: 80}, timeout: 5}")
    folder.write("services: {api: {x-readyup: {ready: {tcp: 81}}}}", "compose.override.yaml")
    expected = {"ready": [{"kind": "tcp", "port": 81}], "timeout": 5.0}
    assert folder.read().service_settings["api"] == expected


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("status", ": must be a mapping"),
        ("{redy: status}", ".redy: unknown key; did you mean 'ready'"),
        ("{ready: stats}", ".ready: 'stats' is not a probe; did you mean 'status'"),
        ("{ready: tcp}", ".ready: needs a value"),
        ("{ready: []}", ".ready: is empty"),
        ("{ready: {tcp: 1, log: a}}", ".ready: must be one probe"),
        ("{ready: {status: true}}", ".ready: status takes no value"),
        ("{ready: [http, {tcp: 70000}]}", r".ready\[1\].tcp: .*65535"),
        ("{ready: {tcp: true}}", ".ready.tcp: must be a whole number"),
        ("{ready: {htp: 80}}", ".ready.htp: .*did you mean 'http'"),
        ("{ready: {http: {pth: /}}}", ".ready.http.pth: .*did you mean 'path'"),
        ('{ready: {http: {path: "/a\\r\\nHost: b"}}}', ".ready.http.path: must be a path on one"),
        ("{ready: {http: {path: 'http://a/b'}}}", ".ready.http.path: .*without a host"),
        ('{ready: {http: {headers: {A: "b\\nC: d"}}}}', ".ready.http.headers: A must be printable"),
        (
            "{ready: {http: {headers: {'A B': c}}}}",
            ".ready.http.headers: has an invalid header name",
        ),
        ("{ready: {http: {status: 2000}}}", ".ready.http.status: .*599"),
        ("{ready: {log: '('}}", ".ready.log: is not a regular expression"),
        ("{ready: {exec: pg_isready}}", ".ready.exec: must be a list"),
        ("{timeout: 0}", ".timeout: must be longer than zero"),
        ("{start_retries: -1}", ".start_retries: .*0"),
        ("{job: maybe}", ".job: must be true or false"),
        ("{hosts: a}", ".hosts: must be a list"),
        ("{instance_type: large}", ".instance_type: is not an instance type"),
        ("{store: {image: a}}", ".store: belongs to the project"),
        ("{handler: index.py}", ".handler: is not module:callable"),
        ("{tasks: {max_attemps: 2}}", ".tasks.max_attemps: unknown key; .*max_attempts"),
        ("{tasks: {concurrency: 0}}", ".tasks.concurrency: .*1"),
        ("{tasks: {ephemeral: true, concurrency: 2}}", ".tasks: an ephemeral replica runs one"),
        ("{scale: {max: 2}}", ".scale: needs a task queue"),
        ("{tasks: {}, scale: {min: 9}}", ".scale: `max` is 8; it must be at least"),
        ("{tasks: {}, scale: {}, instance_type: t3.large}", ".scale: cannot launch EC2 instances"),
    ],
)
def test_a_bad_service_setting_is_refused_with_its_key_and_cause(folder, written, message):
    with pytest.raises(
        ConfigError, match=rf"\Acompose.yaml:4: services.api.x-readyup{message}.*\Z"
    ):
        folder.service(f"x-readyup: {written}").read()


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("store: {image: a, url: 'redis://a'}", "store: needs either"),
        ("store: {url: 'http://:hunter2@a'}", "store.url: .*redis:// or rediss://"),
        ("store: {url: 'redis://:hunter2/x@a'}", "store.url: is not a valid URL"),
        ("notify: 'file:///hunter2'", "notify: .*http:// or https://"),
        ("notify: {headers: {A: hunter2}}", "notify.url: is missing"),
        ("targets: {prod: ssh}", "targets.prod: must be a mapping"),
        ("ready: status", "ready: belongs to a service"),
    ],
)
def test_a_bad_project_setting_is_refused_without_showing_a_secret(folder, written, message):
    with pytest.raises(ConfigError, match=rf"\Acompose.yaml:2: x-readyup.{message}.*\Z") as caught:
        folder.write(f"x-readyup:\n  {written}\nservices: {{}}").read()
    assert "hunter2" not in str(caught.value)
