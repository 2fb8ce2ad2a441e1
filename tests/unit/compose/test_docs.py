"""Tests the hand-written parts of the file's reference, and the defaults that the keys state."""

import re
from pathlib import Path

import pytest

from readyup.providers.ec2.settings import Settings as Ec2Settings
from readyup.providers.kubernetes.objects.settings import ClaimSettings, ClusterSettings
from readyup.supervisor.compose import limits, settings_schema
from readyup.supervisor.model import settings
from readyup.supervisor.store.config import DEFAULT_IMAGE
from readyup.supervisor.util.durations import parse_duration

REFERENCE = Path(__file__).parents[3] / "docs/reference"
# By model, an object that has the values which the code uses when the file sets nothing.
DEFAULTS = {
    "ProjectSettings": settings.ProjectSettings(),
    # The code derives these two, and never reads their plain defaults.
    "ServiceSettings": settings.ServiceSettings({"start_retries": None, "calls_handlers": True}),
    "Store": settings.StoreSettings({"image": DEFAULT_IMAGE}),
    "Tasks": settings.TaskPolicy(),
    "Scale": settings.Scaling(),
    "Proxy": settings.ProxySettings(),
    "Canary": settings.CanarySettings(),
    "Schedule": settings.Schedule(),
    "Ec2Target": Ec2Settings("", ""),
    "KubernetesTarget": ClusterSettings(),
    "Claim": ClaimSettings(),
}


def as_value(text, kind):
    if kind is bool:
        return {"true": True, "false": False}.get(text)
    return parse_duration(text) if kind is float else kind(text)


@pytest.mark.parametrize("model", DEFAULTS)
def test_a_description_states_the_default_that_the_code_uses(model):
    used, stated = {}, {}
    for key, node in settings_schema()["$defs"][model]["properties"].items():
        value = getattr(DEFAULTS[model], key, None)
        if isinstance(value, tuple):
            value = " ".join(value)
        if isinstance(value, bool | int | float | str) and value != "":
            text = node["description"].partition(" Default: ")[2].removesuffix(".")
            used[key], stated[key] = value, text and as_value(text, type(value))

    assert used
    assert stated == used


def test_every_limit_is_documented():
    text = (REFERENCE / "file.md").read_text()
    for name, value in vars(limits).items():
        if name.isupper():
            assert (f"{value >> 20} MiB" if value % 2**20 == 0 else f"{value:,}") in text, name


@pytest.mark.parametrize("page", ["file.md", "settings.md"])
def test_the_example_is_read_without_a_warning(folder, page):
    example = re.search(r"```yaml\n(.*?)```", (REFERENCE / page).read_text(), re.S)[1]

    document = folder.write(example).read()

    assert document.warnings == ()
    assert document.service_settings["api"]["ready"][0]["kind"] == "http"
