"""Exit codes, kinds of error, and the failure codes that decide whether a replica is retried."""

from collections import defaultdict

from readyup.cli.output.errors import KINDS
from readyup.supervisor.failures.rules import container, log
from readyup.supervisor.failures.rules.model import Rule

from .markdown import code_list, paragraphs, table

_EXIT_CODES = {
    0: "The command succeeded. After a deploy, every replica is ready.",
    1: "The command failed. A failed deploy has been undone.",
    2: "The file or an argument is invalid, or the project is protected or belongs elsewhere. "
    "Nothing was changed.",
    3: "The engine, a host, the store, the ledger, the lock or a secret is unavailable. "
    "Nothing was changed.",
    4: "Something could not be removed, restored or recorded. The output names it, and the next "
    "command finishes the work.",
    130: "The command was interrupted, and undone. The code is 128 plus the signal's number, so "
    "SIGTERM gives 143.",
}
# The docstrings of these kinds' classes describe Python's classes, and not what a command reports.
_KIND_MEANINGS = {
    "interrupted": "A signal ended the command. `exit_code` is 143 after SIGTERM.",
    "failed": "Any other failure.",
    "internal": "A bug in readyup. `--debug` shows where.",
}
_RETRIES = {"permanent": "Fails at once", "transient": "Is started again until its timeout"}


def sections() -> dict[str, str]:
    return {"exit codes": _exit_codes(), "error kinds": _kinds(), "retried codes": _retried_codes()}


def _exit_code(error: type[Exception]) -> int:
    return getattr(error, "exit_code", 1)


def _exit_codes() -> str:
    kinds: dict[int, list[str]] = {code: [] for code in _EXIT_CODES}
    for error, kind in KINDS.items():
        kinds[_exit_code(error)].append(kind)
    rows = ((str(code), text, code_list(kinds[code])) for code, text in _EXIT_CODES.items())
    return table(("Code", "Meaning", "[`error_kind`](json.md#errors)"), rows)


def _kinds() -> str:
    rows = (
        (f"`{kind}`", str(_exit_code(error)), _KIND_MEANINGS.get(kind) or _summary(error))
        for error, kind in sorted(KINDS.items(), key=lambda item: _exit_code(item[0]))
    )
    return table(("`error_kind`", "Exit code", "Meaning"), rows)


def _summary(error: type[Exception]) -> str:
    return paragraphs(error.__doc__)[0]


def _rules() -> list[Rule]:
    """Return every rule of the diagnosis, whether it has a name or is in a list or a mapping."""
    rules = []
    for value in (*vars(container).values(), *vars(log).values()):
        items = list(value.values()) if isinstance(value, dict) else value
        rules += [it for it in (items if type(items) is list else [value]) if isinstance(it, Rule)]
    return rules


def _retried_codes() -> str:
    kinds = defaultdict(set)
    for rule in _rules():
        kinds[rule.code].add(rule.kind)
    rows = [
        (text, code_list(sorted(code for code in kinds if kinds[code] == {kind})))
        for kind, text in _RETRIES.items()
    ]
    mixed = sorted(code for code in kinds if len(kinds[code]) > 1)
    return table(("The replica", "Codes"), [*rows, ("Depends on the message", code_list(mixed))])
