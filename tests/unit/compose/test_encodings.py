"""Tests files in other encodings and line endings: they are read, or the error names the cause."""

import pytest

COMPOSE = """\
# Café
services:
  api:
    image: shop/api:${TAG}
    env_file: .env
    command: |
      echo "é
      ü"
    environment:
      EMPTY: ""
"""
ENV = "TAG=1\n\n# Café\nNAME=\"Zoë\" # note\nPLAIN=naïve\nNOTHING=\nLAST='x'\n"
ENCODERS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "utf-16-unmarked": lambda text: text.encode("utf-16-le"),
    "utf-32": lambda text: text.encode("utf-32"),
    "no-last-newline": lambda text: text.rstrip().encode(),
}


@pytest.mark.parametrize("encode", ENCODERS.values(), ids=ENCODERS)
def test_any_encoding_and_line_ending_gives_the_same_project(folder, encode):
    clean = folder.write(COMPOSE).write(ENV, ".env").read()
    assert clean.model["services"]["api"]["environment"]["NAME"] == "Zoë"
    assert folder.write(encode(COMPOSE)).write(encode(ENV), ".env").read() == clean


def test_latin_1_is_refused_with_its_line(folder):
    folder.write(COMPOSE.encode("latin-1")).write(ENV, ".env")
    assert folder.error().startswith("compose.yaml:1: is not UTF-8")
    folder.write(COMPOSE).write(ENV.encode("latin-1"), ".env")
    assert [line[:25] for line in folder.error().splitlines()] == [
        ".env:4: NAME: is not UTF-",
        ".env:5: PLAIN: is not UTF",
    ]


def test_damaged_utf_16_is_refused_with_its_cause(folder):
    assert "looks like UTF-16" in folder.write(COMPOSE.encode("utf-16")[:-1]).error()


def test_indentation_with_no_break_spaces_is_refused_with_its_cause(folder):
    folder.write(COMPOSE.replace("  ", "\xa0\xa0")).write(ENV, ".env")
    assert "no-break spaces" in folder.error()


@pytest.mark.usefixtures("compose_binary")
def test_crlf_inside_a_quoted_value_is_kept_as_compose_does_with_a_warning(folder):
    folder.service("env_file: .env").write(b'PEM="a\r\nb"\r\n', ".env")
    assert folder.same_model()["services"]["api"]["environment"] == {"PEM": "a\r\nb"}
    assert "CRLF" in folder.read().warnings[0]


def test_a_last_name_without_a_newline_comes_from_the_environment(folder):
    folder.service("env_file: a.env").write("A=1\nB", "a.env")
    assert folder.api(environ={"B": "2"})["environment"] == {"A": "1", "B": "2"}


@pytest.mark.usefixtures("compose_binary")
def test_a_folder_with_spaces_capitals_and_accents_gives_the_same_name_as_in_compose(folder):
    folder.write("services: {api: {build: ., volumes: ['./a b:/a']}}", "Mon Café 2/compose.yaml")
    assert folder.same_model(cwd="Mon Café 2")["name"] == "moncaf2"
    folder.write("services: {api: {image: a}}", "店/compose.yaml")
    assert "pass -p NAME" in folder.error(cwd="店")


def test_a_virtualenv_called_dot_env_is_ignored(folder):
    assert folder.service().write("", ".env/pyvenv.cfg").api()["image"] == "shop/api"
