"""Tests that the generated cases can show what the differential test is meant to show."""

from .features import features
from .files import render
from .generator import generate
from .seeds import FIXED_SEEDS
from .state import working_state


def test_the_fixed_seeds_cover_every_feature():
    cases = [features(generate(seed)) for seed in FIXED_SEEDS]

    assert [feature for feature in cases[0] if not any(case[feature] for case in cases)] == []


def test_a_project_has_two_to_six_services():
    cases = map(generate, range(300))

    assert {len(project) for it in cases for project in (it.before, it.after)} == {2, 3, 4, 5, 6}


def test_a_tool_that_ignored_an_update_would_be_noticed():
    for seed in range(100):
        case = generate(seed)
        is_change = case.kind != "nothing"

        assert (render(case.before) != render(case.after)) == is_change, seed
        assert (working_state(case.before) != working_state(case.after)) == is_change, seed
