"""Provides the `folder` fixture to the tests of Compose features on a real engine."""

from support.compose_folder import folder  # noqa: F401
