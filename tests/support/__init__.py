"""The test harness. `conftest.py` exposes it as fixtures. Start reading at `project.py`."""

import pytest

pytest.register_assert_rewrite("support.command", "support.project")
pytest.register_assert_rewrite("support.traffic", "support.traffic_scenarios")

from support.ports import free_port, is_listening  # noqa: E402
from support.project import NEVER, Project  # noqa: E402
from support.waiting import wait_for  # noqa: E402

__all__ = ["NEVER", "Project", "free_port", "is_listening", "wait_for"]
