"""Tests errors in Compose files: each gives its file, line, key and likely fix, and no secret."""

import pytest

from readyup.supervisor.compose import check_deployable
from readyup.supervisor.errors import ConfigError

SECRET = "hunter2Hunter2"


def test_all_problems_are_reported_together_and_none_twice(folder):
    folder.write("""
        services:
          api:
            imgae: shop/api
            ports:
              - 80:80
              - 80:eighty
            depends_on: [databse]
            user: ${WHO:?say who runs it}
            x-readyup:
              timeout: soon
          database:
            image: shop/db
            models: [llm]
            volumes: ["dta:/data"]
        volumes:
          data:
    """)
    assert folder.error().splitlines() == [
        "compose.yaml:3: services.api.imgae: unknown key; did you mean 'image'?",
        "compose.yaml:6: services.api.ports[1]: '80:eighty' is not a port mapping; "
        "write [ADDRESS:][HOST:]CONTAINER[/PROTOCOL], like 8080:80, with ports 1 to 65535",
        "compose.yaml:7: services.api.depends_on.databse: there is no service 'databse'; "
        "did you mean 'database'?",
        "compose.yaml:8: services.api.user: the required variable WHO has no value "
        "(say who runs it); set it in the environment or in .env",
        "compose.yaml:10: services.api.x-readyup.timeout: is not a duration; "
        "write it like 90, 90s, 1m30s or 500ms",
        "compose.yaml:13: services.database.models: is not supported: "
        "it needs Docker Model Runner; run the model server as a service",
        "compose.yaml:14: services.database.volumes[0]: the volume 'dta' is not defined; "
        "did you mean 'data'?",
    ]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["healthcheck: {intervall: 1s}"], "4: services.api.healthcheck.intervall: .*'interval'"),
        (["provider: {type: x}"], "4: services.api.provider: is not supported"),
        (["use_api_socket: true"], "4: services.api.use_api_socket: is not supported"),
        (["container_name: aa", "scale: 2"], "4: .*2 replicas cannot share one name"),
        (["network_mode: host", "networks: [default]"], "4: .*cannot be used with `networks`"),
        (["networks: [back]"], "4: .*the network 'back' is not defined"),
        (["secrets: [key]"], "4: .*the secret 'key' is not defined"),
        (["labels: [readyup.slot=1]"], "4: .*reserved"),
        (["cpus: 1", "deploy: {resources: {limits: {cpus: 2}}}"], "4: .*differs from deploy"),
        (["tmpfs: /a", "volumes: [/a]"], "5: .*already mounted"),
        (["volumes:", "  - ./a: /a"], "5: .*remove the space after the colon"),
        (["environment:", "  - A: b"], "5: .*write `- NAME=value`"),
        (["user: 1000"], "4: .*put it in quotes"),
        (["user: a", "user: b"], "5: .*already set on line 4"),
        (["<<: *nowhere"], "4: .*refers to an undefined anchor"),
        (["x-a: &a [*a]"], "4: .*inside its own anchor"),
        (['user: "open', "tty: true"], "4: .*close the quote"),
        (["command: echo a: b"], "4: not valid YAML.*quote values"),
        (["extends: {file: no.yaml, service: a}"], "4: .*'no.yaml' does not exist"),
        (["extends: apii"], "4: .*did you mean 'api'"),
        (['environment: {A: "a\\0b"}'], "4: services.api.environment.A: contains a NUL"),
    ],
)
def test_a_mistake_in_a_service_gives_one_error_with_its_cause(folder, lines, message):
    with pytest.raises(ConfigError, match=rf"\Acompose.yaml:{message}.*\Z"):
        folder.service(*lines).read()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "compose.yaml: is empty"),
        ("- a\n- b", "compose.yaml:1: is not a Compose file"),
        ("services:\n\tapi: {}", "compose.yaml:2: .*spaces, not tabs"),
        ("```yaml\nservices: {}\n```", "compose.yaml:1: .*Markdown fence"),
        ("services:\n  api:\n    image:\xa0a", "compose.yaml:2: .*no-break spaces"),
        ("services:\n  api:", "compose.yaml:2: services.api: has no `image` and no `build`"),
        (
            "services:\n  readyup-store: {image: a}",
            "compose.yaml:2: .*reserved for readyup's store",
        ),
        ("services:\n  my api: {image: a}", "compose.yaml:2: .*not a valid name"),
        ("service:\n  api: {image: a}", "compose.yaml:1: service: .*'services'"),
        ("include: [compose.yaml]", "compose.yaml:1: .*cycle: compose.yaml -> compose.yaml"),
        ("include: [oci://example.com/a]", "compose.yaml:1: .*is remote"),
        (
            "services:\n  a: {image: a, depends_on: [b]}\n  b: {image: a, links: [a]}",
            "compose.yaml:2: .*dependency cycle: a -> b -> a",
        ),
        (
            "services:\n  a: {image: a, depends_on: [b]}\n  b: {image: a, profiles: [db]}",
            "compose.yaml:2: .*pass --profile db",
        ),
        (
            "services: {a: {image: a, secrets: [s]}}\nsecrets: {s: {file: a, environment: A}}",
            "compose.yaml:2: secrets.s: needs exactly one of file, environment",
        ),
    ],
)
def test_a_mistake_in_the_structure_of_a_file_gives_one_error_with_its_cause(folder, text, message):
    with pytest.raises(ConfigError, match=rf"\A{message}.*\Z"):
        folder.write(text).read()


def test_a_bad_argument_is_named_in_the_error(folder):
    assert "name the file with -f" in folder.error()
    folder.service()
    assert "'other.yaml' does not exist" in folder.error("other.yaml")
    assert "is a directory" in folder.error(folder.path)
    assert "'prod.env' does not exist" in folder.error(env_files=["prod.env"])
    assert "such as 'myshop'" in folder.error(name="My Shop")
    assert folder.error(services=["apj", "ap"]).endswith("no service 'ap'; did you mean 'api'?")


def test_a_location_points_to_the_file_that_set_the_value(folder):
    folder.write("services:\n  base:\n    image: a\n    ports:\n      - 1\n      - 2", "lib/a.yaml")
    folder.write("services:\n  api:\n    extends: {file: lib/a.yaml, service: base}\n    user: a")
    folder.write("\n#\nservices:\n  api:\n    ports: [3]", "compose.override.yaml")
    locate = folder.read().locate
    assert locate("services", "api", "user") == "compose.yaml:4"
    assert locate("services", "api", "ports", 1, "target") == "lib/a.yaml:6"
    assert locate("services", "api", "ports", 2) == "compose.override.yaml:4"
    assert locate("services", "api", "absent") == "compose.override.yaml:3"


@pytest.mark.parametrize(
    ("line", "warning"),
    [
        (
            "develop: {watch: [{path: ., action: sync}]}",
            "services.api.develop.watch[0]: sync",
        ),
        (
            "develop: {watch: [{path: ., action: copy}]}",
            "services.api.develop.watch[0]: the",
        ),
        ("environment: {V: 1.10}", "services.api.environment.V: YAML reads this as a number"),
        ("environment: {V: 010}", "services.api.environment.V: YAML reads this as a number"),
        ("user: $WHO", "services.api.user: the variable WHO is not set"),
        ("command: migrate && serve", "services.api.command: this command does not run in a shell"),
        ("volumes: ['./a:/a:readonly']", "services.api.volumes[0]: has an unknown option"),
        ("ports:", "services.api.ports: has no value"),
        ("x-ready-up: {job: true}", "services.api.x-ready-up: is ignored; did you mean"),
        ("deploy: {x-readyup: {job: true}}", "services.api.deploy.x-readyup: has no effect here"),
    ],
)
def test_a_likely_mistake_gets_a_warning(folder, line, warning):
    [given] = folder.service(line).read().warnings
    assert given.startswith(f"compose.yaml:4: {warning}")


def test_an_inactive_service_causes_no_error_or_warning(folder):
    folder.write("""
        services:
          api: {image: a, cpus: 0.50, environment: {A: 1, B: true}, deploy: {replicas: 2}}
          local: {image: a, profiles: [desktop], models: [llm], develop: {}, env_file: absent}
    """)
    assert folder.read().warnings == ()


@pytest.mark.parametrize(
    ("line", "env_file"),
    [
        ("ports: ['${API_KEY}:80']", ""),
        ("mem_limit: ${API_KEY}", ""),
        ("depends_on: ['${API_KEY}']", ""),
        ("env_file: ${API_KEY}", ""),
        ("image: ${API_KEY}", ""),
        ("user: ${UNSET:?$API_KEY}", ""),
        (f"ports: ['redis://user:{SECRET}@db']", ""),
        (f"environment: {{PASSWORD: a${SECRET}}}", ""),
        (f"environment: [DB=postgres://u:a${SECRET}@db]", ""),
        (f"environment: {{PASSWORD: '{SECRET}${{'}}", ""),
        (f"environment: {{PASSWORD: *{SECRET} }}", ""),
        (f"environment: {{PASSWORD: &{SECRET} }}", ""),
        (f"environment: {{PASSWORD: !{SECRET} }}", ""),
        (f"environment: {{PASSWORD: !{SECRET}!a }}", ""),
        (f"environment: {{PASSWORD: @{SECRET}}}", ""),
        (f"environment: {{PASSWORD={SECRET}: [a]}}", ""),
        (f"environment: ['PASSWORD ={SECRET}']", ""),
        (f"environment: PASSWORD={SECRET}", ""),
        (f'command: login "{SECRET}', ""),
        (f"x-readyup: {{ready: {{http: {{headers: {{A: é{SECRET}}}}}}}}}", ""),
        ("tty: true", f"PASSWORD='{SECRET}"),
        ("tty: true", f"PASSWORD {SECRET}"),
        ("tty: true", f"KEY=-----BEGIN\n+{SECRET}/="),
        ("tty: true", f"PASSWORD=a${SECRET}"),
        ("tty: true", f"PASSWORD={SECRET}${{"),
    ],
)
def test_no_message_quotes_a_secret(folder, line, env_file):
    folder.write(f"services:\n  api:\n    build: https://a/b.git\n    {line}").write(
        env_file, ".env"
    )
    try:
        document = folder.read(environ={"API_KEY": SECRET})
        check_deployable(document)
        messages = "\n".join(document.warnings)
    except ConfigError as error:
        messages = str(error)
    assert messages
    assert SECRET not in messages


def test_a_key_cannot_send_escape_sequences_to_the_terminal(folder):
    assert folder.service('"\\e[2J\\nCRITICAL": 1').error().isprintable()
