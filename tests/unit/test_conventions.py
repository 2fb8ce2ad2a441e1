"""Checks the conventions of CONTRIBUTING.md that ruff and import-linter cannot check."""

import ast

import pytest

from readyup.supervisor.errors import NOTHING_TOUCHED
from support.standins import ROOT

SOURCE = ("agent", "cli", "library", "providers", "supervisor")


def parsed(*folders):
    paths = (path for folder in folders for path in sorted((ROOT / folder).rglob("*.py")))
    return {str(path.relative_to(ROOT)): ast.parse(path.read_text()) for path in paths}


@pytest.fixture(scope="session")
def source():
    return parsed(*SOURCE)


def test_the_diagnosis_has_no_code_in_its_packages_own_files():
    """Threads import these lazily, and two that meet in a package's `__init__` can fail."""
    for path in (ROOT / "supervisor" / "failures").rglob("__init__.py"):
        assert len(ast.parse(path.read_text()).body) == 1, path


def test_every_module_and_class_has_a_docstring(source):
    trees = source | parsed("tests", "bench")
    missing = [
        f"{path} {getattr(node, 'name', '')}"
        for path, tree in trees.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Module | ast.ClassDef) and not ast.get_docstring(node)
    ]

    assert missing == []


def test_no_class_overrides_a_private_method_of_another(source):
    classes = [it for tree in source.values() for it in ast.walk(tree) if type(it) is ast.ClassDef]

    def private_methods(node):
        names = (it.name for it in node.body if isinstance(it, ast.FunctionDef))
        return {name for name in names if name.startswith("_") and not name.endswith("__")}

    def inherited(node):
        names = {ast.unparse(base).rpartition(".")[2] for base in node.bases} - {node.name}
        bases = [it for it in classes if it.name in names]
        return set().union(*(private_methods(it) | inherited(it) for it in bases))

    overrides = [f"{it.name}.{n}" for it in classes for n in private_methods(it) & inherited(it)]

    assert overrides == []


def test_messages_say_that_nothing_was_touched_only_through_the_constant(source):
    spelled_out = {path for path, tree in source.items() if NOTHING_TOUCHED in ast.unparse(tree)}

    assert spelled_out == {"supervisor/errors.py"}
