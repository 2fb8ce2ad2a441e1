"""Tests how a target's environment keys change the way that a project is read."""

import io
import sys

import pytest

from readyup import ConfigError
from readyup.supervisor.compose import ProjectFiles
from readyup.supervisor.compose.to_spec import spec_of
from support.compose_folder import ENVIRON

SSH = "provider: ssh, hosts: [deploy@10.0.0.5]"


def write(folder, prod="", *, api="environment: {A: '${A:-unset}'}", more="", targets=""):
    return folder.write(
        f"""
        services:
          api: {{image: shop/api, {api}}}
          metrics: {{image: shop/metrics, profiles: [monitoring]}}
          debug: {{image: shop/debug, profiles: [debug]}}
        x-readyup:
          {more}
          targets:
            prod: {{{SSH}, {prod}}}
            {targets}
        """
    )


def files_of(folder, target="prod", environ=(), **options):
    return ProjectFiles(
        target=target, environ={**ENVIRON, **dict(environ)}, cwd=folder.path, **options
    )


def variables(folder, *files, target="prod", **options):
    return folder.read(*files, target=target, **options).model["services"]["api"]["environment"]


def test_the_precedence_of_a_variable(folder):
    folder.write("A=dot-env", ".env").write("A=env-file", ".env.prod").write("A=flag", "ci.env")
    shell = {"A": "shell"}

    assert variables(write(folder)) == {"A": "dot-env"}
    assert variables(write(folder, "env_file: .env.prod")) == {"A": "env-file"}
    assert variables(folder, env_files=["ci.env"]) == {"A": "flag"}
    assert variables(folder, environ={"COMPOSE_ENV_FILES": "ci.env"}) == {"A": "env-file"}
    assert variables(folder, environ=shell) == {"A": "shell"}
    assert variables(write(folder, more="variables: {A: top}"), environ=shell) == {"A": "top"}
    write(folder, "variables: {A: target}", more="variables: {A: top}")
    assert variables(folder, environ=shell) == {"A": "target"}
    assert variables(folder, target="") == {"A": "top"}
    argument = files_of(folder, overrides={"A": "argument"}).read()
    assert argument.model["services"]["api"]["environment"] == {"A": "argument"}


def test_the_precedence_of_the_name(folder):
    write(folder, "name: shop-prod").write("COMPOSE_PROJECT_NAME=dev", ".env")
    shell = {"COMPOSE_PROJECT_NAME": "shell"}

    assert folder.read(target="prod", environ=shell).name == "shop-prod"
    assert files_of(folder, environ=shell).name() == "shop-prod"
    assert folder.read(target="prod", name="flag").name == "flag"
    assert files_of(folder, "local").name() == "dev"
    assert folder.read(target="prod").other_names == {"dev"}


def test_profiles_replace_the_variable_and_the_flag_adds_to_them(folder):
    write(folder, "profiles: [monitoring]").write("COMPOSE_PROFILES=debug", ".env")

    assert set(folder.read(target="prod").model["services"]) == {"api", "metrics"}
    assert len(folder.read(target="prod", profiles=["debug"]).model["services"]) == 3
    assert set(folder.read().model["services"]) == {"api", "debug"}


def test_files_follow_the_main_ones_in_place_of_the_override_file(folder):
    write(folder, "files: [deploy/prod.yaml]")
    override = "services: {api: {environment: {A: %s, %s: '1'}}}"
    folder.write(override % ("dev", "DEV"), "compose.override.yaml")
    folder.write(override % ("prod", "PROD"), "deploy/prod.yaml")
    folder.write(override % ("fix", "FIX"), "fix.yaml")

    assert variables(folder) == {"A": "prod", "PROD": "1"}
    assert variables(folder, cwd="deploy") == {"A": "prod", "PROD": "1"}
    assert variables(folder, target="local") == {"A": "dev", "DEV": "1"}
    assert variables(folder, "compose.yaml", "fix.yaml")["A"] == "prod"
    assert variables(folder, "compose.yaml", "deploy/prod.yaml", "fix.yaml")["A"] == "fix"


def test_a_targets_file_adds_variables_by_name(folder):
    api = "environment: {A: $A, B: $B}"
    write(folder, "files: prod.yaml", api=api, more="variables: {A: main, B: main}")
    folder.write("x-readyup: {variables: {B: prod}}", "prod.yaml")

    assert variables(folder) == {"A": "main", "B": "prod"}


def test_nothing_of_dot_env_reaches_a_target_with_an_env_file(folder):
    api = (
        "env_file: .env, environment: [API_KEY, 'ONLY=${ONLY:-}'], secrets: [env], "
        "volumes: ['./.env:/app/.env']"
    )
    write(folder, "env_file: .env.prod", api=api, targets="dev: {provider: ssh, hosts: [$ONLY]}")
    main = (folder.path / "compose.yaml").read_text()
    folder.write(main + "include: [part.yaml]\nsecrets: {env: {file: .env}}\n")
    folder.write("services: {part: {image: 'part:${ONLY:-1}'}}", "part.yaml")
    folder.write("services: {api: {labels: {from: development}}}", "dev.yaml")
    folder.write(
        """
        API_KEY=development-key
        COPY=${API_KEY}
        ONLY=development-only
        COMPOSE_PROJECT_NAME=development
        COMPOSE_FILE=compose.yaml:dev.yaml
        COMPOSE_PROFILES=debug
        this line is broken
        """,
        ".env",
    ).write("API_KEY=production-key", ".env.prod")

    document = folder.read(target="prod")

    spec = spec_of(document)
    stored = repr([spec.name, spec.services, spec.model, spec.settings.written, spec.contents])
    assert "development" not in stored
    assert f"{folder.path}/.env'" not in stored
    assert set(spec.services) == {"api", "part"}
    assert spec.services["api"].config["environment"] == {"API_KEY": "production-key", "ONLY": ""}
    assert files_of(folder).name() == "shop"


def test_the_main_file_stays_if_only_dot_env_names_it(folder):
    write(folder, "env_file: .env.prod").write("A=prod", ".env.prod")
    (folder.path / "compose.yaml").rename(folder.path / "app.yaml")
    folder.write("COMPOSE_FILE=app.yaml:dev.yaml", ".env")
    folder.write("services: {api: {environment: {DEV: '1'}}}", "dev.yaml")

    assert variables(folder) == {"A": "prod"}


def test_a_dot_env_that_was_exported_to_the_shell_is_ignored(folder):
    write(folder, "env_file: .env.prod").write("A=dev\nB=1", ".env").write("A=prod", ".env.prod")

    document = folder.read(target="prod", environ={"A": "dev", "B": "1"})

    assert document.model["services"]["api"]["environment"] == {"A": "prod"}
    [warning] = document.warnings
    assert "ignoring the shell's A, " in warning


def test_a_mount_or_a_build_that_would_take_dot_env_along_is_reported(folder):
    folder.write("A=dev", ".env").write("A=prod", ".env.prod")

    write(folder, "env_file: .env.prod", api="volumes: ['.:/app']")
    assert "services.api.volumes[0]: would copy .env" in folder.error(target="prod")
    write(folder, "env_file: .env.prod", api="build: .")
    assert "list it in .dockerignore" in folder.read(target="prod").warnings[0]
    assert folder.write("**/.env*", ".dockerignore").read(target="prod").warnings == ()
    assert folder.write("*\n!.env", ".dockerignore").read(target="prod").warnings


@pytest.mark.parametrize("path", ["api/.env", "api/second", "../link/.env", "${PWD}/.env"])
def test_dot_env_is_replaced_behind_a_link_too(folder, path):
    write(folder, "env_file: .env.prod", api=f"env_file: '{path}'")
    folder.write("A=dev", ".env").write("A=prod", ".env.prod").write("", "api/keep")
    (folder.path / "api/.env").symlink_to("../.env")
    (folder.path / "api/second").symlink_to(".env")
    (link := folder.path.with_name("link")).symlink_to(folder.path)

    assert variables(folder, environ={"PWD": str(link)}) == {"A": "prod"}


def test_the_file_that_dot_env_links_to_is_itself(folder):
    write(folder, "env_file: .env.prod", api="env_file: shared.env")
    folder.write("A=shared", "shared.env").write("A=prod", ".env.prod")
    (folder.path / ".env").symlink_to("shared.env")

    assert variables(folder) == {"A": "shared"}


def test_an_exported_value_may_have_been_made_from_the_shells_variables(folder):
    write(folder, "env_file: .env.prod").write("A=${WHO}-dev", ".env").write("A=prod", ".env.prod")

    assert variables(folder, environ={"WHO": "ann", "A": "ann-dev"}) == {"A": "prod"}
    assert variables(folder, environ={"WHO": "ann", "A": "chosen"}) == {"A": "chosen"}


@pytest.mark.parametrize("source", [".", "${PWD}/.env"])
def test_a_config_that_would_take_dot_env_along_is_refused(folder, source):
    write(folder, "env_file: .env.prod", api="configs: [c]").write("", ".env").write(
        "", ".env.prod"
    )
    folder.write(
        (folder.path / "compose.yaml").read_text() + f"configs: {{c: {{file: '{source}'}}}}"
    )

    assert "services.api.configs[0]: would copy .env" in folder.error(target="prod")


def test_a_further_build_context_with_dot_env_is_reported(folder):
    build = "build: {context: api, additional_contexts: {all: ., base: 'docker-image://a'}}"
    write(folder, "env_file: .env.prod", api=build).write("", ".env").write("", ".env.prod")

    [warning] = folder.write("", "api/Dockerfile").read(target="prod").warnings
    assert "the build can copy .env into" in warning


@pytest.mark.parametrize("api", ["build: .", "volumes: ['.:/app:ro']"])
def test_another_targets_env_file_is_reported_if_it_would_go_along(folder, api):
    write(folder, "env_file: .env.prod", api=api, targets=f"staging: {{{SSH}}}")
    folder.write("", ".env.prod")

    [warning] = folder.read(target="staging").warnings
    assert " .env.prod" in warning
    assert folder.read(target="prod").warnings == folder.read(target="local").warnings == ()


@pytest.mark.parametrize("keys", ["env_file: .env.prod", "variables: {B: b}"])
def test_an_override_file_that_reaches_an_environment_unasked_is_reported(folder, keys):
    folder.write("services: {api: {environment: {A: dev}}}", "compose.override.yaml")
    folder.write("", ".env.prod")

    [warning] = write(folder, keys).read(target="prod").warnings
    assert "compose.override.yaml applies to this target too" in warning
    for files, value in ("[]", "unset"), ("[compose.override.yaml]", "dev"):
        assert write(folder, f"{keys}, files: {files}").read(target="prod").warnings == ()
        assert variables(folder) == {"A": value}
    assert write(folder).read(target="prod").warnings == ()


def test_a_target_uses_its_own_variables_and_no_other_target_needs_them(folder):
    staging = "staging: {provider: ssh, hosts: ['${HOST:?}'], env_file: .env.staging, name: s-$PR}"
    write(folder, targets=staging).write("HOST=me@staging\nPR=7", ".env.staging")

    document = folder.read(target="staging")

    settings = {"provider": "ssh", "hosts": ["me@staging"]}
    assert (document.name, document.settings["targets"]["staging"]) == ("s-7", settings)
    assert not document.has_fixed_name
    assert files_of(folder, "staging").target_settings("s-7") == settings
    assert list(folder.read(target="prod").settings["targets"]) == ["prod"]
    assert folder.read().warnings == ()


def test_the_name_and_the_target_are_found_without_the_other_variables(folder):
    prod = "name: shop-prod, env_file: absent, variables: {TAG: '${TAG:?}', K: 'op://a/b/c'}"
    files = files_of(write(folder, prod, api="user: '${WHO:?}'"))

    assert files.name() == "shop-prod"
    assert files.target_settings("shop-prod")["hosts"] == ["deploy@10.0.0.5"]


def test_a_default_does_not_stand_in_for_an_env_file_that_is_missing(folder):
    staging = "staging: {provider: ssh, hosts: ['${HOST:-dev}'], env_file: absent}"
    write(folder, "env_file: absent, name: '${NAME:-shop}'", targets=staging)

    with pytest.raises(ConfigError, match="'absent' does not exist"):
        files_of(folder).name()
    with pytest.raises(ConfigError, match="'absent' does not exist"):
        files_of(folder, "staging").target_settings("shop")


def test_variables_use_each_other_and_the_value_that_they_replace(folder):
    top = "variables: {A: '${A:-none} ${STAGE} $$5', STAGE: dev}"
    write(folder, "variables: {A: '${A}!', STAGE: prod}", more=top)

    assert variables(folder, environ={"A": "shell"}) == {"A": "shell prod $5!"}


def test_the_local_engine_has_an_environment_too(folder):
    write(folder, targets="local: {name: shop-dev, variables: {A: 1}, protected: true}")

    document = folder.read(target="local")

    assert (document.name, document.is_protected) == ("shop-dev", True)
    assert document.model["services"]["api"]["environment"] == {"A": "1"}
    assert variables(folder) == {"A": "unset"}
    folder.write((folder.path / "compose.yaml").read_text() + "\t[")
    with pytest.raises(ConfigError, match="name the project with -p"):
        files_of(folder, "local").name()


def test_standard_input_is_read_once(folder, monkeypatch):
    text = (write(folder, "name: piped, variables: {A: b}").path / "compose.yaml").read_bytes()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text)))

    assert variables(folder, "-") == {"A": "b"}


def test_a_mapping_has_an_environment_whose_text_is_literal():
    prod = {"provider": "ssh", "hosts": ["a"], "name": "shop-prod", "variables": {"A": "$5"}}
    services = {"api": {"image": "x", "environment": ["A"]}}
    data = {"name": "shop", "services": services, "x-readyup": {"targets": {"prod": prod}}}

    document = ProjectFiles(data, target="prod").read()

    assert (document.name, document.other_names) == ("shop-prod", {"shop"})
    assert document.model["services"]["api"]["environment"] == {"A": "$5"}
    prod["env_file"] = ".env.prod"
    with pytest.raises(
        ConfigError, match="env_file: cannot be used when the project is given as a"
    ):
        ProjectFiles(data, target="prod").read()


@pytest.mark.parametrize(
    ("prod", "message"),
    [
        ("name: Shop Prod", "name: 'Shop Prod' is not a valid project name"),
        ("name: 'shop-${PR}'", "name: the variable PR is not set"),
        ("name: $N, variables: {N: 'op://a/b/c'}", "name: cannot use a secret reference"),
        ("identity: $N, variables: {N: 'op://a/b/c'}", "identity: cannot use a secret reference"),
        ("files: [absent.yaml]", "files: the file 'absent.yaml' does not exist"),
        ("files: {a: b}", "files: must be a list"),
        ("env_file: [a, b]", "env_file: must be text"),
        ("env_file: ''", "env_file: is empty"),
        ("envfile: a", "envfile: unknown key; did you mean 'env_file'?"),
        ("protected: maybe", "protected: 'maybe' is not a boolean"),
        ("variables: [A=b]", "variables: must be a mapping"),
        ("variables: {A: }", "variables.A: has no value"),
        ("variables: {A-B: c}", "variables.A-B: is not a valid variable name"),
        ("variables: {A: $B, B: $A}", "variables.B: the variables form a cycle: A -> B -> A"),
        ("variables: {COMPOSE_PROFILES: a}", "variables.COMPOSE_PROFILES: cannot be set here"),
    ],
)
def test_an_error_names_the_line_and_the_key(folder, prod, message):
    error = write(folder, prod).error(target="prod")

    assert f"compose.yaml:8: x-readyup.targets.prod.{message}" in error


def test_a_mistake_in_another_target_is_reported_too(folder):
    write(folder, "protected: maybe, variables: {A: 'ref+no://a'}", targets="local: {nam: a}")

    assert len(folder.error().splitlines()) == 3


def test_the_file_stays_valid_for_compose(folder, compose_binary):
    prod = "name: p, files: [p.yaml], env_file: e, profiles: [a], protected: true, "
    prod += "variables: {A: 'op://a/b/c', B: {command: [bw, get]}}"
    write(folder, prod, more="variables: {C: 'ref+vault://a/b#/c'}")

    assert folder.compose_model()["services"] == folder.readyup_model()["services"]
