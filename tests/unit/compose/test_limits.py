"""Tests the Compose reader's limits on size and depth. Each error names the limit."""

import pytest

from readyup.supervisor.compose import limits, read_mapping
from readyup.supervisor.errors import ConfigError


def test_a_huge_or_endless_file_is_refused(folder):
    assert "limit of 8 MiB" in folder.write(b"#" * (limits.FILE_BYTES + 1)).error()
    assert "limit of 8 MiB" in folder.service("env_file: /dev/zero").error()


def test_deep_nesting_is_refused_even_through_aliases(folder):
    assert "limit of 64 levels" in folder.write("x-a: " + "[" * 100_000).error()
    assert "limit of 64 levels" in folder.write("x-a: " + "{? " * 100_000).error()
    chain = "".join(f"x-{i + 1}: &a{i + 1} [*a{i}]\n" for i in range(100))
    assert "limit of 64 levels" in folder.write(f"x-0: &a0 a\n{chain}").error()
    assert "limit of 64 levels" in folder.service("user: " + "${A:-" * 500 + "}" * 500).error()


@pytest.mark.parametrize(("first", "count"), [("a", 9), ("a" * 100_000, 4)], ids=["many", "long"])
def test_aliases_that_expand_exponentially_are_refused(folder, first, count):
    levels = "".join(f"x-{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(count))
    assert "expands to more than the limit" in folder.write(f"x-0: &a0 {first}\n{levels}").error()


def test_aliases_that_repeat_a_large_variable_are_refused(folder):
    levels = "".join(f"x-{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(4))
    folder.write(f"x-0: &a0 [$BIG]\n{levels}")
    assert "expands to more than the limit" in folder.error(environ={"BIG": "a" * 100_000})


def test_variables_that_grow_exponentially_are_refused(folder):
    folder.service().write("A=aa\n" + "A=$A$A\n" * 60, ".env")
    assert ".env:21: A: expands to more than the limit of 1 MiB" in folder.error()


def test_includes_that_grow_exponentially_are_refused(folder):
    for level in range(30):
        folder.write(f"include: [{level + 1}.yaml, ./{level + 1}.yaml]", f"{level}.yaml")
    assert "limit of 500 files" in folder.write("services: {}", "30.yaml").error("0.yaml")


def test_a_long_chain_of_extends_is_refused(folder):
    chain = "".join(f"  s{i}: {{extends: s{i + 1}}}\n" for i in range(500))
    assert "limit of 64" in folder.write(f"services:\n{chain}  s500: {{image: a}}").error()


def test_too_many_replicas_are_refused(folder):
    assert folder.service("scale: 1000").api()["scale"] == 1000
    assert "limit of 1000" in folder.service("deploy: {replicas: 1001}").error()


def test_the_list_of_problems_is_bounded(folder):
    lines = folder.service(*(f"wrong{i}: 1" for i in range(1000))).error().splitlines()
    assert lines[limits.MESSAGES :] == ["Stopped after 100 problems."]


def test_a_mapping_that_contains_itself_is_refused():
    data = {"services": {}}
    data["x-self"] = data
    with pytest.raises(ConfigError, match="contain itself"):
        read_mapping(data, name="shop")


def test_a_chain_of_dependencies_deeper_than_pythons_stack_is_read(folder):
    chain = "".join(f"  s{i}: {{image: a, depends_on: [s{i + 1}]}}\n" for i in range(2000))
    folder.write(f"services:\n{chain}  s2000: {{image: a}}")
    assert len(folder.read(services=["s0"]).model["services"]) == 2001
