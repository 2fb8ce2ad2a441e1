"""Runs `scripts/demo` from start to end."""

import re

from support.standins import ROOT


def test_the_demo_answers_a_question_shows_a_failure_and_an_update_and_cleans_up(project):
    demo = project.spawn(ROOT / "scripts/demo", env={"DEMO_PROJECT": project.name})

    result = demo.wait(timeout=200).expect(0)

    assert (
        f'all that it made.", "grounded": true, "found_by": "{project.name}-index-' in result.stdout
    )
    assert result.stdout.count(" succeeded ") == 6
    counts = (
        r"\d+ requests: [1-9]\d* answered by version 1, [1-9]\d* answered by version 2, 0 failed"
    )
    assert re.search(counts, result.stdout)
    assert "No module named 'faiss'" in result.stderr.partition("\nCRITICAL: ")[2]
    project.assert_nothing_left()
