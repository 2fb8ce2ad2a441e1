import os
import uuid
from contextlib import closing

import pytest

from readyup.providers.ec2.aws.tags import Owner
from readyup.providers.ec2.resources import Estate
from readyup.providers.ec2.settings import Settings
from readyup.supervisor.state.storage import Folder
from support.ec2 import REGION, Cloud, ec2_project, environment  # noqa: F401


@pytest.fixture
def cloud(monkeypatch):
    """The API alone, for this process. Its instances have no address."""
    with closing(Cloud()) as cloud:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        for name, value in environment(cloud.url).items():
            monkeypatch.setenv(name, value)
        yield cloud


@pytest.fixture
def name():
    return f"t{uuid.uuid4().hex[:8]}"


@pytest.fixture
def estate(cloud, name, tmp_path):
    """Makes an operator's view of one project. Each operator has a state directory."""

    def make(operator="ann", **keys):
        keys = {"instance_type": "t3.large", "ssh_from": ["198.51.100.0/24"], **keys}
        return Estate(Owner(name, "prod"), Settings(REGION, **keys), Folder(tmp_path / operator))

    return make
