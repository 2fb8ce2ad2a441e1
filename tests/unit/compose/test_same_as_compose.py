"""Tests that readyup and the real Compose read a project into the same model."""

from pathlib import Path

import pytest

from readyup.supervisor.compose import render_config

pytestmark = pytest.mark.usefixtures("compose_binary")

EVERY_KEY = (Path(__file__).parent / "projects" / "every-key.yaml").read_text()
SHELL = {"FROM_SHELL": "from the $shell"}

BASE = """
    x-shared: {a: [1], b: {c: 1}}
    services:
      api:
        image: shop/api
        build: ./api
        command: [one, two]
        entrypoint: [start]
        environment: {A: base, B: base, GONE: base}
        labels: [a=base, b=base]
        ports: ["80:80", "81:81"]
        volumes: ["./a:/a", "./b:/b"]
        devices: ["/dev/null:/dev/a"]
        secrets: [one]
        cap_add: [A, B]
        dns: 10.0.0.1
        tmpfs: /run
        extra_hosts: ["a=10.0.0.1"]
        depends_on: {db: {condition: service_healthy, restart: true}}
        networks: {front: {aliases: [a]}}
        healthcheck: {test: [CMD, a], interval: 1s}
        logging: {driver: json-file, options: {max-size: 1m}}
        ulimits: {nofile: {soft: 1, hard: 2}}
        post_start: [command: a]
        privileged: true
      db: {image: shop/db}
    networks:
      front: {ipam: {config: [{subnet: 10.1.0.0/16, gateway: 10.1.0.1}]}}
      back:
    secrets: {one: {file: one}, two: {file: two}}
"""
OVERRIDES = [
    "{environment: [B=over, C=over, A], labels: {b: over}}",
    "{environment: {GONE: !reset null}, ports: !reset []}",
    "{environment: !override {C: only}, ports: !override ['90:90']}",
    "{build: !reset null, healthcheck: {interval: !reset null}}",
    "{command: three, entrypoint: null, healthcheck: {test: b}}",
    "{build: {target: dev, args: [A=1]}, privileged: false}",
    "{ports: ['80:80', '8080:80', '81:81/udp'], volumes: ['./c:/a:ro', './d:/d']}",
    "{devices: ['/dev/zero:/dev/a'], secrets: [{source: two, target: /run/secrets/one}]}",
    "{cap_add: [B, C], dns: [10.0.0.2], tmpfs: /tmp, extra_hosts: {a: 10.0.0.2}}",
    "{depends_on: [db], networks: [back, front]}",
    "{depends_on: {db: {required: false}}, networks: {front: {aliases: [b]}}}",
    "{logging: {options: {max-file: 2}}, ulimits: {nofile: 5}, post_start: [command: a]}",
    "{logging: {driver: local}, image: null}",
]


def test_every_key_in_every_syntax_is_read_as_compose_reads_it(folder):
    folder.write(EVERY_KEY).same_model(environ=SHELL)


def test_the_printed_yaml_reads_back_the_same_in_both(folder):
    model = folder.write(EVERY_KEY).read(environ=SHELL, profiles=["debug"]).model
    folder.write(render_config(model, as_json=False))
    assert folder.read(profiles=["debug"]).model == model
    folder.same_model(profiles=["debug"])


@pytest.mark.parametrize("override", OVERRIDES)
def test_a_second_file_is_merged(folder, override):
    folder.write(BASE).write(f"services:\n  api: {override}", "more/over.yaml")
    assert folder.same_model("compose.yaml", "more/over.yaml") != folder.readyup_model()


@pytest.mark.parametrize("override", OVERRIDES)
def test_a_service_extends_one_in_another_folder(folder, override):
    folder.write(BASE, "lib/base.yaml")
    child = "{extends: {file: lib/base.yaml, service: api}, " + override[1:]
    folder.write(f"""
        services:
          api: {child}
          db: {{image: shop/db}}
        networks: {{front: , back: }}
        secrets: {{one: {{file: one}}, two: {{file: two}}}}
    """).same_model()


def test_top_level_sections_and_further_documents_are_merged(folder):
    more = """
    ---
    x-shared: {a: [2], b: {d: 2}}
    networks: {front: {ipam: {config: [{subnet: 10.1.0.0/16, ip_range: 10.1.1.0/24}]}}}
    ---
    services: {db: !reset null, api: {depends_on: !reset []}}
    """
    assert list(folder.write(BASE + more).same_model()["services"]) == ["api"]


def test_extends_follows_a_chain_through_files(folder):
    folder.write("services: {root: {build: ., env_file: root.env, cap_add: [A]}}", "a/b/root.yaml")
    folder.write("ROOT=1", "a/b/root.env")
    folder.write(
        """
        services:
          near: {extends: {file: b/root.yaml, service: root}, volumes: ["./x:/x"]}
          middle: {extends: near, build: {target: dev}}
        """,
        "a/middle.yaml",
    )
    folder.write("""
        services:
          worker: {extends: api, cap_add: [C]}
          api: {extends: {file: a/middle.yaml, service: middle}, cap_add: [B]}
    """)
    assert folder.same_model()["services"]["worker"]["cap_add"] == ["A", "B", "C"]


def test_included_projects_keep_their_folders_and_variables(folder):
    folder.write("TAG=db\nONLY=db\nSHARED=db", "db/.env").write("SHARED=main", ".env")
    folder.write(
        """
        include: [../common/compose.yaml]
        services:
          db:
            image: db:${TAG}-${SHARED}
            build: {target: x}
            environment: [ONLY]
            volumes: ["./init:/init", "data:/data"]
            secrets: [password]
        volumes: {data: }
        secrets: {password: {environment: ONLY}}
        """,
        "db/compose.yaml",
    )
    folder.write("services: {cache: {image: cache, ports: [6379]}}", "common/compose.yaml")
    folder.write("services: {queue: {image: 'q:${TAG}', volumes: ['./q:/q']}}", "q/a.yaml")
    folder.write("services: {queue: {user: app}}", "q/b.yaml").write("TAG=q", "q.env")
    folder.write("""
        include:
          - db/compose.yaml
          - common/compose.yaml
          - {path: [q/a.yaml, q/b.yaml], env_file: q.env, project_directory: common}
        services:
          api: {image: "api:${TAG:-none}", depends_on: [db]}
          db: {user: postgres}
    """)
    assert folder.same_model()["services"]["db"]["image"] == "db:db-main"
    assert folder.read().contents == {"secrets/password": "db"}


PROFILES = """
    services:
      api: {image: a, depends_on: {trace: {condition: service_started, required: false}}}
      trace: {image: a, profiles: [debug], networks: [traces]}
      seed: {image: a, profiles: [tools], depends_on: [db, api]}
      db: {image: a, profiles: [tools, data]}
      shell: {image: a, profiles: [tools], env_file: .env}
    networks: {traces: }
"""


@pytest.mark.parametrize(
    ("options", "active"),
    [
        ({}, "api"),
        ({"profiles": ["debug", "data"]}, "api db trace"),
        ({"profiles": ["*"]}, "api db seed shell trace"),
        ({"environ": {"COMPOSE_PROFILES": "debug, data"}}, "api db trace"),
        ({"environ": {"COMPOSE_PROFILES": "debug"}, "profiles": ["data"]}, "api db"),
        ({"services": ["seed"]}, "api db seed"),
        ({"services": ["api"], "profiles": ["debug", "data"]}, "api trace"),
    ],
)
def test_profiles_and_named_services_select_the_same_services_as_in_compose(
    folder, options, active
):
    folder.write(PROFILES).write("A=1", ".env")
    assert list(folder.same_model(**options)["services"]) == active.split()
    everything = {"api", "trace", "seed", "db", "shell"}
    assert folder.read(**options).inactive == everything - set(active.split())


@pytest.mark.parametrize(
    ("options", "name", "image"),
    [
        ({}, "shop", "override:dot"),
        ({"cwd": "src/deep"}, "shop", "override:dot"),
        ({"name": "given", "environ": {"COMPOSE_PROJECT_NAME": "shell"}}, "given", "override:dot"),
        ({"environ": {"COMPOSE_PROJECT_NAME": "shell", "TAG": ""}}, "shell", "override:"),
        ({"environ": {"COMPOSE_FILE": "compose.yaml"}}, "shop", "main:dot"),
        ({"environ": {"COMPOSE_FILE": "My App/c.yaml"}}, "myapp", "other:dot-other"),
        ({"environ": {"COMPOSE_FILE": "compose.yaml:named.yaml"}}, "named-dot", "main:dot"),
        ({"environ": {"COMPOSE_DISABLE_ENV_FILE": "1"}}, "shop", "override:"),
        ({"environ": {"COMPOSE_ENV_FILES": "a.env,b.env"}}, "from-b", "override:ab"),
        ({"env_files": ["a.env", "b.env"]}, "from-b", "override:ab"),
        ({"cwd": "pointer"}, "shop", "main:dot"),
    ],
)
def test_files_variables_and_name_are_found(folder, options, name, image):
    service = "services: {api: {image: '%s', labels: ['p=${COMPOSE_PROJECT_NAME}']}}"
    folder.write(service % "main:${TAG}").write(service % "unread", "docker-compose.yml")
    folder.write(service % "override:${TAG}", "compose.override.yml")
    folder.write(service % "other:${TAG}-${MORE}", "My App/c.yaml")
    folder.write("TAG=other\nMORE=other", "My App/.env").write("name: Named-${TAG}", "named.yaml")
    folder.write("TAG=dot", ".env").write("", "src/deep/main.py")
    folder.write("TAG=a", "a.env").write("TAG=${TAG}b\nCOMPOSE_PROJECT_NAME=from-b", "b.env")
    folder.write("COMPOSE_FILE=../compose.yaml", "pointer/.env")
    model = folder.same_model(**options)
    assert (model["name"], model["services"]["api"]["image"]) == (name, image)


def test_a_containers_variables_have_the_same_precedence_as_in_compose(folder):
    folder.write("A=one\nB=one\nC=one\nD=one\nSHELL_WINS=one\nSEEN=$SHELL_WINS $A $B", "one.env")
    folder.write("B=two\nINHERITED\nABSENT\nLATER=$B$C", "two.env")
    folder.write('RAW="a" $B # kept \n  # note\nINHERITED\n', "raw.env")
    folder.write("a=file\nb=${a}2", "labels")
    folder.service(
        "environment: {A: own, D: }",
        "env_file: [one.env, two.env, {path: no, required: false}, {path: raw.env, format: raw}]",
        "label_file: labels",
        "labels: {a: own}",
    )
    model = folder.same_model(environ={"SHELL_WINS": "shell", "INHERITED": "shell"})
    assert model["services"]["api"]["environment"]["SEEN"] == "shell own one"


def test_comments_in_an_env_file_are_dropped_as_in_compose(folder):
    folder.service("env_file: .env").write('A=pw#9\nB=x # note\nC="y # z" # note\n', ".env")
    assert folder.same_model()["services"]["api"]["environment"] == {
        "A": "pw#9",
        "B": "x",
        "C": "y # z",
    }


def test_yaml_1_1_booleans_and_base_60_numbers_stay_text(folder):
    folder.service("ports: [2222:22]", "environment: {A: no, B: on, C: true, D: 1:30, E: =}")
    api = folder.same_model()["services"]["api"]
    assert api["environment"] == {"A": "no", "B": "on", "C": "true", "D": "1:30", "E": "="}
    assert (api["ports"][0]["published"], api["ports"][0]["target"]) == ("2222", 22)


def test_numbers_and_booleans_can_come_from_variables(folder):
    folder.service(
        "deploy: {replicas: '${N}', resources: {limits: {cpus: '${N}.5', memory: '${N}g'}}}",
        "healthcheck: {retries: '${N}', disable: '${YES}', interval: '${N}s'}",
        "ulimits: {nofile: '${N}'}",
        "init: ${YES}",
    ).same_model(environ={"N": "2", "YES": "True"})


@pytest.mark.parametrize(
    "line",
    [
        "ports: ['80:80:80:80']",
        "ports: [70000]",
        "ports: ['80-82:90-91']",
        "ports: ['localhost:80:80']",
        "ports: 80",
        "volumes: ['data:/data']",
        "volumes: [':/data']",
        "volumes: ['./a:/b:ro:z']",
        "command: echo 'open",
        "command: [sleep, 10]",
        "environment: ['A =1']",
        "environment: {A: [1]}",
        "env_file: missing.env",
        "mem_limit: lots",
        "stop_grace_period: 10",
        "healthcheck: {test: [curl, localhost]}",
        "depends_on: [api]",
        "network_mode: service:absent",
        "pull_policy: sometimes",
        "image: again",
        "user: ${",
        "user: ${ABSENT:?}",
        "extends: api",
    ],
)
def test_readyup_and_compose_both_refuse_an_invalid_value(folder, line):
    folder.service(line)
    assert folder.error().startswith("compose.yaml:4: services.api.")
    assert folder.compose_config().returncode != 0


@pytest.mark.parametrize(
    "text",
    [
        "x-a: &my.base {image: a}\nservices: {api: *my.base}",
        "services: {api: {image: a, command: [--listen, :80, http://a:1/b]}}",
        '{"services":{"api":{"image":"a"}}}',
        "services: {api: {image: a, profiles: ['${OFF:-}']}}",
        "services: {api: {image: a, scale: 2, deploy: {}}}",
        "services: {api: {image: a, user: '${A:-{}}', hostname: '${A:-{{.Name}}} x'}}",
        "services: {api: {extends: {file: base.yaml, service: good}}}",
    ],
)
def test_unusual_syntax_is_read_as_compose_reads_it(folder, text):
    folder.write("services: {good: {image: a}, unused: {mem_limit: '${UNSET}'}}", "base.yaml")
    assert "api" in folder.write(text).same_model()["services"]
