"""The Compose keys that readyup honours, ignores and refuses."""

from collections import defaultdict

from readyup.supervisor.compose.keys import key_table
from readyup.supervisor.compose.shapes import Support

from .markdown import code_list, table


def sections() -> dict[str, str]:
    return {
        "honoured keys": _honoured(),
        "ignored keys": _with_reasons(Support.IGNORED),
        "refused keys": _with_reasons(Support.REFUSED),
    }


def _honoured() -> str:
    by_parent = defaultdict(list)
    for path, key in key_table():
        parent, _, name = path.rpartition(".")
        if key.support is Support.HONOURED:
            by_parent[f"`{parent}`" if parent else "The top level"].append(name)
    return table(("Under", "Keys"), ((it, code_list(names)) for it, names in by_parent.items()))


def _with_reasons(support: Support) -> str:
    keys = sorted((path, key.note) for path, key in key_table() if key.support is support)
    return table(("Key", "Why"), ((f"`{path}`", note) for path, note in keys))
