"""The API, the command line and the file, as the code declares them."""

import dataclasses
import dis
import inspect
from typing import get_args

import pytest
import typer.main

import readyup
import readyup_agent
from readyup import pytest_plugin
from readyup.cli.arguments import Surroundings, UsageError, rewrite
from readyup.cli.commands import app
from readyup.cli.habits import ALIASES, GLOBAL_HABITS, habits_of
from readyup.cli.output.errors import KINDS
from readyup.supervisor import events
from readyup.supervisor.compose import settings_schema
from readyup.supervisor.compose.keys import key_table
from readyup.supervisor.compose.shapes import Support
from readyup.supervisor.failures.rules import container, log
from readyup.supervisor.failures.rules.model import Rule
from readyup.supervisor.tasks.record import TaskState
from readyup_agent.events import Events

# Users make these themselves. They are handed the other classes.
CONSTRUCTED = (readyup.Probe, readyup.Result, readyup.Address)
CONSTRUCTED += (readyup_agent.FakeTask, readyup_agent.Retry)
PROTOCOLS = ("__enter__", "__getitem__", "__await__", "__iter__", "__aiter__")


def arguments(name, function):
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    required = []
    for position, it in enumerate(parameters):
        if it.kind in (it.VAR_POSITIONAL, it.VAR_KEYWORD):
            yield f"{name}() takes {it.kind.description} arguments"
            continue
        if it.kind is not it.KEYWORD_ONLY:
            yield f"{name}() takes {it.name} in position {position}"
        if it.kind is not it.POSITIONAL_ONLY:
            yield f"{name}() takes {it.name} by name"
        if it.default is it.empty:
            required.append(it.name)
        else:
            yield f"{name}() defaults {it.name} to {it.default!r}"
    yield f"{name}() requires only: {', '.join(required) or 'nothing'}"
    if inspect.iscoroutinefunction(function):
        yield f"{name}() is async"


def attributes(kind):
    """Return the public attributes that the constructor sets."""
    steps = dis.get_instructions(kind.__init__) if inspect.isfunction(kind.__init__) else ()
    return [it.argval for it in steps if it.opname == "STORE_ATTR" and it.argval[0] != "_"]


def members(name, kind):
    if issubclass(kind, CONSTRUCTED):
        yield from arguments(name, kind)
    for base in kind.__mro__[1:]:
        if base.__name__ in readyup.__all__:
            yield f"{name} derives from {base.__name__}"
    for field in dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ():
        yield f"{name}.{field.name}"
    # A probe's target holds internal objects.
    yield from (f"{name}.{it}" for it in attributes(kind) if kind is not readyup.Target)
    own = (base for base in reversed(kind.__mro__) if base.__module__.startswith("readyup"))
    for member, value in {k: v for base in own for k, v in vars(base).items()}.items():
        if not member.startswith("_") or member in PROTOCOLS:
            yield f"{name}.{member}"
            if inspect.isfunction(value) and not member.startswith("_"):
                yield from arguments(f"{name}.{member}", value)


def exports(package):
    for export in package.__all__:
        name, value = f"{package.__name__}.{export}", getattr(package, export)
        yield name
        yield from (members if inspect.isclass(value) else arguments)(name, value)


def test_the_python_api(keeps):
    keeps("python", [*exports(readyup), *exports(readyup_agent), *members("events()", Events)])


def choices_of(parameter):
    kind = getattr(parameter, "type_descriptor", None) or parameter.type
    return [getattr(it, "value", it) for it in getattr(kind, "choices", None) or ()]


def usage(name, command):
    positional = [it for it in command.params if it.param_type_name == "argument"]
    yield f"{name}: needs {sum(it.required for it in command.params)} arguments"
    for position, it in enumerate(positional):
        yield f"{name}: takes {'several' if it.nargs < 0 else 'one'} in position {position}"
    for it in (it for it in command.params if it not in positional):
        for flag in it.opts:
            yield f"{name} {flag}" + " VALUE" * (not it.is_flag) + "..." * it.multiple
            yield from (f"{name} {flag} {choice}" for choice in choices_of(it))
            if it.default:
                yield f"{name} {flag} defaults to {it.default}"
    for word, inner in getattr(command, "commands", {}).items():
        yield from usage(f"{name} {word}", inner)


def plugin():
    parser = pytest.Parser(_ispytest=True)
    pytest_plugin.pytest_addoption(parser)
    for option in parser.getgroup("readyup").options:
        yield from (f"pytest {flag}" for flag in option.names())
    yield from (f"pytest setting {name}" for name in parser._inidict)
    yield from (f"pytest fixture {it}" for it in vars(pytest_plugin) if it.startswith("readyup_"))


def compose_spellings(group):
    """Yield the aliases, and the options of Compose that become ones which the parser takes."""

    def accepted(*words):
        around = Surroundings(lambda path: "", lambda flag, value: False, lambda text: None)
        try:
            command, *rest = rewrite(words, group.options_of, around)
        except UsageError:
            return False
        flags = {it.partition("=")[0] for it in rest if it.startswith("-") and it != "--"}
        return flags <= group.options_of(command).keys()

    yield from (f"readyup {alias} is {group.get_command(None, alias).name}" for alias in ALIASES)
    for name in group.commands:
        own = group.options_of(name)
        for flag, habit in (it for it in habits_of(name).items() if it[0] not in own):
            is_global = flag in GLOBAL_HABITS and habit is GLOBAL_HABITS[flag]
            for value in [*habit.by_value, "VALUE"] if habit.takes_value else [None]:
                option = [flag] if value is None else [flag, value]
                words = [*option, name] if is_global else [name, *option]
                # One command stands for all in the options that come before any.
                if (name == "deploy" or not is_global) and accepted(*words):
                    yield f"readyup {' '.join(words)} is accepted"


def test_the_commands_and_their_flags(keeps):
    group = typer.main.get_command(app)

    keeps("commands", [*usage("readyup", group), *compose_spellings(group), *plugin()])


def settings(path, node, definitions):
    """Go by the keys' paths, since the models' names mean nothing to users."""
    if "$ref" in node:
        node = definitions[node["$ref"].rpartition("/")[2]]
    if provider := node.get("properties", {}).get("provider", {}).get("const"):
        path += f"({provider})"
    for value in node.get("enum", ()):
        yield f"{path} may be {value}"
    types = node.get("type", [])
    yield from (f"{path} takes {it}" for it in ([types] if isinstance(types, str) else types))
    if "properties" in node:
        yield f"{path} requires only: {', '.join(sorted(node.get('required', ()))) or 'nothing'}"
    inner = [(path, choice) for choice in node.get("anyOf", ())]
    inner += [(f"{path}.{key}", value) for key, value in node.get("properties", {}).items()]
    inner += [(f"{path}[]", node.get("items")), (f"{path}.*", node.get("additionalProperties"))]
    for deeper, child in inner:
        if isinstance(child, dict):
            yield deeper
            yield from settings(deeper, child, definitions)


def test_the_keys_of_the_file(keeps):
    schema, keys = settings_schema(), dict(key_table())
    accepted = (f"file.{path}" for path, key in keys.items() if key.support is not Support.REFUSED)
    honoured = (
        f"file.{path} is honoured" for path, key in keys.items() if key.support is Support.HONOURED
    )

    keeps("file", [*accepted, *honoured, *settings("file", schema, schema["$defs"])])


def failure_codes():
    for value in (*vars(container).values(), *vars(log).values()):
        values = value.values() if isinstance(value, dict) else value
        rules = values if isinstance(value, dict | list) else [value]
        yield from (it.code for it in rules if isinstance(it, Rule))


def test_the_values_that_programs_match_on(keeps):
    errors = (getattr(readyup, name) for name in readyup.__all__)
    errors = [it for it in errors if inspect.isclass(it) and issubclass(it, readyup.ReadyupError)]
    printed = {*events.Event.__subclasses__()} - {events.RolloutBegan}
    facts = [
        f"schema {events.SCHEMA}",
        *(f"state {state}" for state in get_args(events.State)),
        *(f"task state {state}" for state in get_args(TaskState)),
        *(f"reason {reason}" for reason in get_args(events.Reason)),
        *(f"{error.__name__} exits {error.exit_code}" for error in errors),
        *(f"error_kind {kind} exits {getattr(it, 'exit_code', 1)}" for it, kind in KINDS.items()),
        *(f"failure code {code}" for code in failure_codes()),
        *(f"event {it.event} has {f.name}" for it in printed for f in dataclasses.fields(it)),
    ]

    keeps("values", facts)
