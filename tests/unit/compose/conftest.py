"""Provides the `folder` fixture to the tests of the Compose reader."""

from support.compose_folder import folder  # noqa: F401
