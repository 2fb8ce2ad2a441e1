"""Reads a project until it has the values that it needs, and fetches no others."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from functools import reduce
from typing import TYPE_CHECKING, Any

from readyup.supervisor.compose.document import Document
from readyup.supervisor.compose.problems import Problems
from readyup.supervisor.compose.shapes import SETTINGS
from readyup.supervisor.compose.tree import dotted, section
from readyup.supervisor.compose.variables import PLACEHOLDER, Variables
from readyup.supervisor.errors import ConfigError
from readyup.supervisor.util.masking import MASK, Masker, is_maskable

if TYPE_CHECKING:
    from readyup.supervisor.references.syntax import Reference

# Returns the values of (variable, reference) pairs. Tools run in the folder, with the variables.
Fetch = Callable[[Sequence[tuple[str, "Reference"]], str, Mapping[str, str]], Sequence[str]]

# Engines, registries and readyup's own output show these as they are.
_UNMASKED_KEYS: dict[str, list[tuple[str, ...]]] = {
    "services": [
        ("image",),
        ("container_name",),
        ("labels",),
        ("build", "tags"),
        ("build", "labels"),
    ],
    "volumes": [("name",), ("labels",)],
    "networks": [("name",), ("labels",)],
}


def read_with_values(
    read: Callable[[dict[str, str], Problems], Document],
    variables: Variables,
    problems: Problems,
    fetch: Callable[[Sequence[tuple[str, Reference]]], Sequence[str]] | None,
    *,
    only_to_validate: bool,
) -> Document:
    """Read with placeholders, fetch the values of those that matter, and read again.

    With `only_to_validate`, a value is fetched only if the project is invalid without it.
    """
    if not variables.references:
        return read(variables.values, problems)
    problems.secret_variables = variables.secret_names
    fetched: dict[str, str] = {}
    exposures: list[str] = []
    while True:
        attempt, values = problems.copy(), variables.filled(fetched)
        try:
            document = read(values, attempt)
        except ConfigError as error:
            needed = _suspects(variables, values, attempt, str(error), fetched.keys())
            if not (needed and fetch):
                raise ConfigError(_masked(str(error), fetched.values())) from None
        else:
            exposures += _exposures(document, variables)
            used = "" if only_to_validate else _used(document)
            needed = variables.placeholders_in(used) - fetched.keys()
            if not (needed and fetch):
                warnings = (*document.warnings, *dict.fromkeys(exposures))
                return _finished(replace(document, warnings=warnings), variables, fetched)
        wanted = [it for it in variables.references if it in needed]
        fetched |= zip(wanted, fetch([variables.references[it] for it in wanted]), strict=True)


def without_placeholders(node: Any) -> Any:
    """Return a JSON value with a mask in place of each value that was not fetched."""
    if isinstance(node, dict):
        return {without_placeholders(key): without_placeholders(it) for key, it in node.items()}
    if isinstance(node, list):
        return list(map(without_placeholders, node))
    return PLACEHOLDER.sub(MASK, node) if isinstance(node, str) else node


def _suspects(
    variables: Variables, values: Mapping[str, str], attempt: Problems, error: str, done: Set[str]
) -> set[str]:
    """Return the placeholders that may have caused the errors, as one does in place of a port."""
    names = attempt.secrets_at_errors
    direct = variables.placeholders_in(" ".join([error, *(values.get(it, "") for it in names)]))
    if direct - done or not names:
        return direct - done
    # A value may be made from several secrets, and its place records only one.
    return variables.placeholders_in(" ".join(attempt.sensitive.values())) - done


def _used(document: Document) -> str:
    """Return a text that holds every value that the active services depend on."""
    model = {k: it for k, it in document.model.items() if not k.startswith("x-") or k == SETTINGS}
    services = section(document.tree, "services")
    # These keys are applied as the project is read, so they may leave no trace in the model.
    applied = [section(services, name).get("profiles") for name in services]
    applied += [section(services, name).get("env_file") for name in model["services"]]
    return repr([model, document.service_settings, document.contents, applied])


def _exposures(document: Document, variables: Variables) -> Iterator[str]:
    """Yield a warning for each name or label that has a placeholder, since none is masked."""
    for kind, keys in _UNMASKED_KEYS.items():
        for name, entry in (document.model.get(kind) or {}).items():
            for path in keys:
                value = reduce(lambda node, key: (node or {}).get(key), path, entry)
                for placeholder in sorted(variables.placeholders_in(repr(value))):
                    yield (
                        f"{dotted((kind, name, *path))} contains the fetched value of "
                        f"{variables.references[placeholder][0]}, which is not masked there; use "
                        "it there only if it is not sensitive"
                    )


def _finished(document: Document, variables: Variables, fetched: Mapping[str, str]) -> Document:
    by_name: dict[str, str] = {}
    for placeholder, value in fetched.items():
        name = variables.references[placeholder][0]
        # A target's variable may be made from a top-level reference of the same name.
        by_name[f"{name} " if name in by_name else name] = value
    warnings = [_masked(text, fetched.values()) for text in document.warnings]
    warnings += [
        f"the value of {name.strip()} is too short to be masked"
        for name, value in by_name.items()
        if not is_maskable(value)
    ]
    sensitive = {k: it for k, it in document.sensitive.items() if not PLACEHOLDER.search(it)}
    return replace(document, fetched=by_name, sensitive=sensitive, warnings=tuple(warnings))


def _masked(text: str, values: Collection[str]) -> str:
    masker = Masker()
    masker.learn(values)
    return PLACEHOLDER.sub(MASK, masker.mask(text))
