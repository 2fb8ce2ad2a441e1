"""Tests that dataclasses behave the same when their methods are compiled at first use."""

import subprocess
import sys

from readyup.cli import lazy_dataclasses

PROGRAM = """
import copy, dataclasses, runpy, sys
from dataclasses import KW_ONLY, dataclass, field, replace
compiled = []
sys.addaudithook(lambda event, it: event == "compile" and compiled.append(it[0]))
if sys.argv[1:]:
    runpy.run_path(sys.argv[1])["install"]()
__name__ = "readyup.example"
sys.modules[__name__] = sys.modules["__main__"]

@dataclass(frozen=True)
class Base:
    "Has a field with the name of a parameter that a wrapper could have."
    self: int
    args: tuple = field(default_factory=tuple, repr=False)

@dataclass(frozen=True, order=True)
class Child(Base):
    "Inherits."
    _: KW_ONLY
    note: str = field(default="", compare=False)
    def __post_init__(self):
        print("made", self.self)

@dataclass
class Own:
    "Has a method that must stay."
    size: int
    def __repr__(self):
        return "own"

print(sum("__hash__" in str(it) for it in compiled), file=sys.stderr)
one = Child(self=1, note="a")
print(one, Own(1), one == Child(1), one == Base(1), one < Child(2), Own(1) == Own(1))
print(len({one, Child(1), Child(2)}), replace(one, args=(2,)).args, copy.deepcopy(one) == one)
for wrong in ("one.self = 2", "del one.note", "hash(Own(1))", "Child()", "Child(1, (), 'a')"):
    try:
        exec(wrong)
    except Exception as error:
        print(wrong, type(error).__name__)
"""


def run(*arguments):
    command = [sys.executable, "-c", PROGRAM, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60)
    return done.stdout, int(done.stderr)


def test_methods_are_compiled_later_and_do_the_same():
    (usual, compiled_usually), (lazy, compiled_lazily) = run(), run(lazy_dataclasses.__file__)

    assert lazy == usual
    assert "FrozenInstanceError" in usual
    is_tested = sys.version_info[:2] <= lazy_dataclasses._LAST_TESTED
    assert (compiled_usually, compiled_lazily) == (2, 0 if is_tested else 2)
