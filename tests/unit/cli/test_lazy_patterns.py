"""Tests that regular expressions behave the same when they are compiled at first use."""

import copy
import re

import pytest

from readyup.cli import lazy_patterns


@pytest.fixture
def run_module(monkeypatch):
    monkeypatch.setattr(re, "compile", re.compile)
    lazy_patterns.install()

    def run(name, source):
        exec(source, names := {"__name__": name, "re": re})
        return names

    return run


def test_a_constant_works_as_a_compiled_pattern(run_module):
    word = run_module("readyup.example", "WORD = re.compile('(a+)', re.I)")["WORD"]

    assert type(word) is not re.Pattern
    assert isinstance(word, re.Pattern)
    assert (word.pattern, word.groups, word.findall("aA b a")) == ("(a+)", 1, ["aA", "a"])
    assert re.sub(word, "-", "bAb") == copy.deepcopy(word).sub("-", "bAb") == "b-b"


def test_only_the_constants_of_known_packages_wait(run_module):
    broken = run_module("readyup.example", "BROKEN = re.compile('(')")["BROKEN"]

    with pytest.raises(re.error):
        broken.match("")
    with pytest.raises(re.error):
        run_module("readyup.example", "def check(): re.compile('(')\ncheck()")
    with pytest.raises(re.error):
        run_module("other", "BROKEN = re.compile('(')")
