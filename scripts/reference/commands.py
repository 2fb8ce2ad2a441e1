"""The commands with their arguments and options, from the texts of `--help`."""

import re
from collections.abc import Iterator
from typing import Any

import typer.main

from readyup.cli.commands import app
from readyup.cli.group import SECTIONS
from readyup.cli.habits import ALIASES

from .markdown import code_list, paragraphs, table


def sections() -> dict[str, str]:
    root: Any = typer.main.get_command(app)
    commands = dict(_commands("", root))
    common = set.intersection(*({it.opts[0] for it in one.params} for one in commands.values()))
    common_rows = [_row(it) for it in commands["deploy"].params if it.opts[0] in common]
    return {
        "commands": _overview(root),
        "common options": table(("Option", "Meaning", "Default"), common_rows),
        **{f"command {name}": _describe(name, it, common) for name, it in commands.items()},
    }


def _commands(prefix: str, group: Any) -> Iterator[tuple[str, Any]]:
    for word, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from _commands(f"{prefix}{word} ", command)
        elif not command.hidden:
            yield prefix + word, command


def _overview(root: Any) -> str:
    def row(name: str) -> tuple[str, str]:
        aliases = [f"`{alias}`" for alias, meant in ALIASES.items() if meant == name]
        names = ", ".join([f"[`{name}`](#{name})", *aliases])
        return names, paragraphs(root.commands[name].help)[0]

    return "\n\n".join(table((title, "Does"), map(row, names)) for title, names in SECTIONS.items())


def _describe(name: str, command: Any, common: set[str]) -> str:
    own = [it for it in command.params if it.opts[0] not in common and not it.hidden]
    arguments = [_usage(it) for it in own if it.param_type_name == "argument"]
    usage = " ".join(["readyup", name, "[OPTIONS]", *arguments])
    heading = "Argument or option" if arguments else "Option"
    rows = table((heading, "Meaning", "Default"), map(_row, own))
    return "\n\n".join([" ".join(paragraphs(command.help)), f"```\n{usage}\n```", rows])


def _usage(argument: Any) -> str:
    name = argument.metavar + ("..." if argument.nargs < 0 else "")
    return name if argument.required else f"[{name}]"


def _row(parameter: Any) -> tuple[str, str, str]:
    # A default that is not a plain value is written at the end of the help text.
    meaning, _, default = parameter.help.removesuffix("]").partition("  [default: ")
    meaning = re.sub(r"(?<!\S)--?[a-z][a-z-]*", r"`\g<0>`", meaning)
    if parameter.param_type_name == "argument":
        return f"`{parameter.metavar.removeprefix('-- ')}`", meaning, default
    *others, last = parameter.opts
    if not parameter.is_flag:
        last += f" {parameter.metavar or _choices(parameter)}"
    return code_list([*others, last]), meaning, default or str(parameter.default or "")


def _choices(option: Any) -> str:
    # Where the choices are depends on the version of typer.
    kind = getattr(option, "type_descriptor", None) or option.type
    return "|".join(getattr(it, "value", it) for it in kind.choices)
