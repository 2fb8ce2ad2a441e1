"""Tests that the file reference and the schema match the code. READYUP_WRITE_DOCS=1 writes them."""

import json
import os
import re
from pathlib import Path

from readyup.supervisor.compose import limits, settings_schema
from readyup.supervisor.compose.keys import key_table
from readyup.supervisor.compose.shapes import Support

DOCS = Path(__file__).parents[3] / "docs"
REFERENCE = DOCS / "reference/file.md"


def key_tables_as_markdown():
    honoured, others = {}, []
    for path, key in key_table():
        parent, _, name = path.rpartition(".")
        if key.support is Support.HONOURED:
            honoured.setdefault(f"`{parent}`" if parent else "The top level", []).append(
                f"`{name}`"
            )
        else:
            others.append((key.support.value, path, key.note))
    rows = ["| Key | Is | Because |", "|---|---|---|"]
    rows += [f"| `{path}` | {support} | {note} |" for support, path, note in sorted(others)]
    rows += ["", "| Under | These are honoured |", "|---|---|"]
    rows += [f"| {parent} | {', '.join(names)} |" for parent, names in honoured.items()]
    return "\n".join(rows)


def check_or_rewrite(path, expected):
    if os.environ.get("READYUP_WRITE_DOCS"):
        path.write_text(expected)
    assert path.read_text() == expected, "run this test with READYUP_WRITE_DOCS=1"


def test_the_key_table_matches_the_code():
    before, _, after = re.split(r"<!-- /?key table -->", REFERENCE.read_text())
    check_or_rewrite(
        REFERENCE,
        f"{before}<!-- key table -->\n{key_tables_as_markdown()}\n<!-- /key table -->{after}",
    )


def test_the_schema_matches_the_settings_models():
    check_or_rewrite(DOCS / "x-readyup.schema.json", json.dumps(settings_schema(), indent=2) + "\n")


def test_every_setting_and_limit_is_documented():
    manual = "".join(page.read_text() for page in DOCS.glob("reference/*.md"))
    for name in ("ProjectSettings", "ServiceSettings", "Probe", "SshTarget", "Ec2Target"):
        for key in settings_schema()["$defs"][name]["properties"]:
            assert re.search(rf"`(\{{[^`]*)?{key}\b", manual), f"{name}.{key}"
    text = REFERENCE.read_text()
    for name, value in vars(limits).items():
        if name.isupper():
            assert (f"{value >> 20} MiB" if value % 2**20 == 0 else f"{value:,}") in text, name


def test_the_example_is_read_without_a_warning(folder):
    document = folder.write(re.search(r"```yaml\n(.*?)```", REFERENCE.read_text(), re.S)[1]).read()
    assert document.warnings == ()
    assert document.service_settings["api"]["ready"][0]["kind"] == "http"
