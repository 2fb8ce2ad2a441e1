"""Formats Kubernetes objects as YAML that `kubectl` reads back unchanged."""

from __future__ import annotations

import re
from collections.abc import Iterable

import yaml

# Kubernetes reads more kinds of text as a number or a boolean than PyYAML does: 1e3, 0o7, 08, y.
_NEEDS_QUOTES = re.compile(r"[-+._]*[0-9]\S*|[yYnN]")


class _Dumper(yaml.SafeDumper):
    """A YAML dumper that keeps text from being read as another type."""

    def represent_str(self, data: str) -> yaml.ScalarNode:
        style = "'" if _NEEDS_QUOTES.fullmatch(data) else None
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


_Dumper.add_representer(str, _Dumper.represent_str)


def render_manifests(objects: Iterable[object]) -> str:
    return yaml.dump_all(objects, Dumper=_Dumper, sort_keys=False)
