"""Tests that secrets stay out of output, reports and labels, and that state files are private."""

import pytest

KEY = "sk-Qm7zLw2XvB9rTk4HnY8cJd5F"
PASSWORD = "Vt6pRz3KqW8m"


def assert_no_part_of(secret, text):
    parts = [secret[start : start + 6] for start in range(len(secret) - 5)]
    assert [part for part in parts if part in text] == []


@pytest.mark.parametrize(
    "command",
    [["no-such-program", "--key", KEY], ["sh", "-c", "env; echo Error: $$OPENAI_API_KEY; exit 1"]],
    ids=["the launch fails", "the program prints them"],
)
def test_no_part_of_a_secret_is_in_any_output_report_or_label(project, command):
    environment = {"OPENAI_API_KEY": KEY, "DATABASE_URL": f"postgres://app:{PASSWORD}@db/app"}
    project.compose(api=project.service(command, environment=environment, init=False))

    results = [
        project.deploy("--json", "-v", code=1),
        project.deploy("-v", "--keep-failed", code=1),
        project.run("why"),
        project.run("why", "--json"),
        project.run("logs"),
        project.run("status", "--json", code=1),
    ]

    labels = [str(container.labels) for container in project.containers()]
    everything = "\n".join([result.output for result in results] + labels)
    assert_no_part_of(KEY, everything)
    assert_no_part_of(PASSWORD, everything)
    files = list(project.state_dir.rglob("*.json"))
    assert files
    assert {path.stat().st_mode & 0o777 for path in files} == {0o600}
