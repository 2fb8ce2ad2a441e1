"""Fixtures for the Kubernetes provider's tests."""

import pytest

from support.cluster.project import kubernetes_project  # noqa: F401


@pytest.fixture
def site(kubernetes_project):  # noqa: F811
    return kubernetes_project
