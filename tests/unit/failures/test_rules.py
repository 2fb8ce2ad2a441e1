"""The rules are well formed and documented, and they name the causes of real failures."""

import re
from pathlib import Path

import pytest

from readyup.supervisor.failures.rules import container, log
from readyup.supervisor.failures.rules.model import Rule, literal_of
from support.failure_corpus import CORPUS, load_cases

DOCS = Path(__file__).parents[3] / "docs/reference/failures.md"
CASES = [case for folder in sorted(CORPUS.glob("*/")) for case in load_cases(folder)]


def rules_in(value):
    if isinstance(value, Rule):
        return [value]
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else []
    return [it for it in items if isinstance(it, Rule)]


RULES = [rule for it in (container, log) for value in vars(it).values() for rule in rules_in(value)]


def without_groups(pattern):
    text, count = re.sub(r"\\.|\[(?:\\.|[^\]\\])+\]", "", pattern), 1
    while count:
        text, count = re.subn(r"\([^()]*\)", "", text)
    return text


def test_every_pattern_compiles_and_has_a_literal_that_each_match_must_contain():
    for pattern in {pattern for rule in RULES for pattern in rule.patterns}:
        re.compile(pattern)
        assert "|" not in without_groups(pattern), pattern
        assert len(literal_of(pattern)) >= 3, pattern


@pytest.mark.parametrize(
    ("pattern", "literal"),
    [
        (r"connection ?refused", "connection"),
        (r"a(?:long group)b \d+ bytes", " bytes"),
        (r"Errors? [a-z)]{1,3}", "error"),
    ],
)
def test_a_literal_leaves_out_what_is_optional(pattern, literal):
    assert literal_of(pattern) == literal


def test_the_manual_lists_exactly_the_codes_that_exist():
    tables = DOCS.read_text().partition("## Errors in the log")[2]
    rows = re.findall(r"^\| (`[a-z_`, ]+`) \|", tables, re.MULTILINE)

    assert {code for row in rows for code in re.findall(r"\w+", row)} == {it.code for it in RULES}


def test_the_corpus_is_there():
    assert len(CASES) >= 100


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_the_cause_of_a_real_failure_is_named(case):
    failure = case.diagnose()

    assert case.missing_from(failure.located_cause) == [], failure.cause
