"""Tests which values count as secrets, and that they are masked wherever they are printed."""

import json
from urllib.parse import quote

import pytest

from readyup.supervisor.compose import read_project
from readyup.supervisor.compose.to_spec import spec_of
from readyup.supervisor.model.labels import service_label
from readyup.supervisor.model.secrets import secrets_of
from readyup.supervisor.model.settings import ServiceSettings
from readyup.supervisor.model.spec import Service, Spec
from readyup.supervisor.util.masking import Masker


def masker_for(**variables):
    masker = Masker()
    masker.learn_variables(variables)
    return masker


@pytest.mark.parametrize(
    "name",
    ["OPENAI_API_KEY", "APIKEY", "hf_token", "clientSecret", "PGPASSWORD", "DB_PASS", "MYSQL_PWD"],
)
def test_a_variable_named_like_a_secret_is_masked(name):
    assert masker_for(**{name: "hunter22"}).mask("got hunter22.") == "got ***."


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("MAX_TOKENS", "4096"),
        ("TOKENIZERS_PARALLELISM", "always"),
        ("USE_API_KEY", "false"),
        ("AUTHOR", "someone"),
        ("PWD", "/app"),
        ("DB_PASSWORD_FILE", "/run/secrets/db"),
    ],
)
def test_an_ordinary_setting_stays_readable(name, value):
    assert masker_for(**{name: value}).mask(f"it is {value}") == f"it is {value}"


def test_a_password_in_any_url_is_masked_though_no_variable_holds_it():
    text = "postgres://app:p@ss@db:5432/x and http://host:8000/a@b"

    assert Masker().mask(text) == "postgres://app:***@db:5432/x and http://host:8000/a@b"


def test_the_password_of_a_url_is_masked_when_printed_alone():
    assert masker_for(DATABASE_URL="postgres://app:s%2Fcret@db/x").mask("bad s/cret") == "bad ***"


@pytest.mark.parametrize("escape", [json.dumps, repr, lambda text: quote(text, safe="")])
def test_a_secret_is_masked_where_a_program_escapes_it(escape):
    secret = 'ab"cd\\é/f'

    assert masker_for(API_KEY=secret).mask(escape(secret)).strip("'\"") == "***"


def test_each_line_of_a_secret_file_is_masked(tmp_path):
    (tmp_path / "key").write_text("first-line\nsecond-line\n")
    masker = Masker()
    masker.learn(
        secrets_of(Spec("shop", model={"secrets": {"key": {"file": str(tmp_path / "key")}}}))
    )

    assert [masker.mask("a first-line"), masker.mask("second-line")] == ["a ***", "***"]


def test_a_secret_that_contains_another_is_masked_completely():
    assert masker_for(A_KEY="abcd", B_KEY="abcdefgh").mask("abcdefgh") == "***"


@pytest.mark.parametrize(
    "probe",
    [
        {"kind": "http", "port": 80, "headers": {"X-Anything": "hunter22"}},
        {"kind": "exec", "command": ["check", "--password", "hunter22"]},
    ],
)
def test_a_probe_that_holds_a_secret_stays_out_of_the_labels(probe):
    label = service_label(
        Service("api", {}, ServiceSettings({"ready": [probe]})), masker_for(API_KEY="hunter22")
    )

    assert json.loads(label)["settings"]["ready"] == [{"kind": "unknown"}]


def test_a_key_that_is_only_interpolated_into_a_command_is_masked(tmp_path):
    (tmp_path / "compose.yaml").write_text(
        "name: shop\nservices: {api: {image: a, command: 'serve --with ${API_KEY} ${AUTHOR}'}}"
    )
    document = read_project(cwd=tmp_path, environ={"API_KEY": "hunter22", "AUTHOR": "someone"})
    masker = Masker()
    masker.learn(secrets_of(spec_of(document)))

    shown = masker.mask_tree(document.model)

    assert shown["services"]["api"]["command"] == ["serve", "--with", "***", "someone"]


@pytest.mark.parametrize(
    "url", ["postgres://db/x?password={}&a=1", "jdbc:sqlserver://db;PWD={};a=1"]
)
def test_a_password_among_the_parameters_of_a_url_is_masked(url):
    assert Masker().mask(url.format("hunter22")) == url.format("***")
    assert masker_for(DATABASE_URL=url.format("hunter22")).mask("bad hunter22") == "bad ***"


@pytest.mark.parametrize(
    ("name", "value", "printed"),
    [
        ("DB", "postgresql://app:aB3xK9mQ/zT7wLp2+Vn8@db/x", "aB3xK9mQ/zT7wLp2+Vn8"),
        ("DB", "redis://:aB3xK9mQ/zT7wLp2@cache", "aB3xK9mQ"),
        ("DB", "postgresql://app:Xy7@kL9pQ2wZ@db/x", "kL9pQ2wZ"),
        ("DSN", "host=db user=app password=kv45456767", "kv45456767"),
        ("SEARCH", "https://search/q?api_key=query-77aa88", "query-77aa88"),
        ("REPO", "https://tok3n0123456789abcdefgh@git/x", "tok3n0123456789abcdefgh"),
        ("CONFIG", '{"user": "app", "password": "json-pw-123"}', "json-pw-123"),
        ("API_KEYS", "first-11223344,second-55667788", "first-11223344"),
        ("DB_PASSWORD", "pässword99", "p\\xc3\\xa4ssword99"),
    ],
)
def test_a_secret_inside_a_value_is_masked(name, value, printed):
    masker = Masker()
    masker.learn_variables({name: value})

    assert masker.mask(f"bad '{printed}'") == "bad '***'"


def test_a_port_and_a_path_with_an_at_sign_are_not_a_password():
    url = "http://packages:4873/scope/@types/node"

    assert Masker().mask(url) == url
