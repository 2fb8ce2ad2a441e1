"""Rewrites a command line that is written for Compose into one that readyup's parser takes.

The functions here do no I/O, and know nothing of the parser.
"""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple

from readyup.cli.habits import ALIASES, COMMAND_POINTERS, GLOBAL_HABITS, Habit, habits_of
from readyup.supervisor.errors import ConfigError

# By flag, whether it takes a value.
Options = Mapping[str, bool]
# Says what the file at a path holds. The answer is empty if there is no such file, or another kind.
FileKind = Callable[[str], Literal["compose", "key", ""]]
# Says whether the value of `--file` is a Compose file here, or that of `--project-name` a project.
Selects = Callable[[str, str], bool]

_LONG_FORMS = {"-f": "--file", "-p": "--project-name", "-i": "--identity"}
_HELP = ("-h", "--help")
_SELECTING = ("--env-file", "--profile", "--target", "--host", "--project-directory")
# The options that may come before the command.
_LEADING: Options = {
    **{flag: habit.takes_value for flag, habit in GLOBAL_HABITS.items()},
    **dict.fromkeys([*_LONG_FORMS, *_LONG_FORMS.values(), *_SELECTING], True),
    **dict.fromkeys(["--debug", "--json", "--no-color", *_HELP], False),
}
# An earlier `exec` took its options after the command too. Few programs have these flags.
_OWN_AFTER_COMMAND = re.compile(
    r"--(slot|target|project-name|identity|no-tty)(=.*)?|--host=\S+@\S+", re.DOTALL
)
# It had these too, which many programs have.
_SHARED_WITH_PROGRAMS = ("--file", "--project-name")
_NEW_IN_EXEC = frozenset({"-e", "--env", "-w", "--workdir"})
_PATH = re.compile(r".*/.*|.+\.(ya?ml|json|pem|key)|-", re.DOTALL | re.IGNORECASE)


class UsageError(ConfigError):
    """The command line is wrong."""


class Surroundings(NamedTuple):
    """What a line's meaning can depend on, and where to say which meaning it was given."""

    file_kind: FileKind
    selects: Selects
    note: Callable[[str], None]


def split_command(args: Sequence[str]) -> tuple[str, list[str], list[str]]:
    """Return the command as it was typed, the options before it, and the words after it.

    The command is empty if there is none, or if an unknown option comes first.
    """
    rest, leading = deque(args), list[str]()
    while rest and rest[0].startswith("-"):
        flag, value = _split_option(rest.popleft())
        if flag not in _LEADING or (_LEADING[flag] and value is None and not rest):
            return "", [], list(args)
        if _LEADING[flag] and value is None:
            value = rest.popleft()
        flag = _LONG_FORMS.get(flag, flag)
        leading.append(flag if value is None else f"{flag}={value}")
    if not rest:
        return "", [], list(args)
    return rest.popleft(), leading, list(rest)


def requested_command(args: Sequence[str]) -> str:
    """Return the name of the command that the line runs, or "" if it names none."""
    typed = split_command(args)[0]
    return ALIASES.get(typed, typed)


def asks_for_json(args: Sequence[str]) -> bool:
    """Whether the line has `--json` or its equal. This works on a line that cannot be parsed."""
    own = list(args[: args.index("--")] if "--" in args else args)
    pairs = {*own, *map("{}={}".format, own, own[1:])}
    is_given = not pairs.isdisjoint({"--json", "--format=json", "--progress=json"})
    return is_given and requested_command(args) not in ("exec", "test")


def rewrite(
    args: Sequence[str], options_of: Callable[[str], Options | None], around: Surroundings
) -> list[str]:
    """Return the line with the command first, and with only the options that readyup has.

    `options_of` gives a command's options, or None if there is no such command. An option that
    neither readyup nor Compose has is left for the parser to refuse.
    """
    typed, leading, rest = split_command(args)
    if typed == "help":
        return rewrite([*rest, "--help"], options_of, around)
    command = ALIASES.get(typed, typed)
    if (options := options_of(command)) is None:
        if pointer := COMMAND_POINTERS.get(typed):
            raise UsageError(f"readyup has no `{typed}`: {pointer}.")
        return [typed, *rest] if typed else rest
    if rest and (inner := options_of(f"{command} {rest[0]}")) is not None:
        return [command, rest[0], *_Line(typed, inner, leading, around).rewritten(), *rest[1:]]
    return [command, *_Line(typed, options, [*leading, *rest], around).rewritten()]


def _split_option(word: str) -> tuple[str, str | None]:
    """Split `--flag=VALUE`, `-fVALUE` or `-f=VALUE`."""
    if word.startswith("--"):
        flag, has_value, value = word.partition("=")
        return flag, value if has_value else None
    return word[:2], word[2:].removeprefix("=") if word[2:] else None


class _Line:
    """Reads the words after a command, from left to right."""

    def __init__(
        self, typed: str, options: Options, words: list[str], around: Surroundings
    ) -> None:
        self._typed, self._command = typed, ALIASES.get(typed, typed)
        self._options, self._habits = options, habits_of(self._command)
        self._around = around
        self._unread, self._written, self._arguments = deque(words), list[str](), list[str]()
        own = words[: words.index("--")] if "--" in words else words
        self._is_remote = any(it.partition("=")[0] in ("--host", "--target") for it in own)

    def rewritten(self) -> list[str]:
        while self._unread:
            word = self._unread.popleft()
            if word == "--":
                return [*self._written, word, *self._unread]
            if word.startswith("-") and word != "-":
                self._read_option(word)
            elif self._command == "run" and self._unread:
                # As in Compose, all that follows the service is the command's, even an option.
                separator = [] if self._unread[0] == "--" else ["--"]
                return [*self._written, word, *separator, *self._unread]
            elif self._command == "exec" and self._arguments:
                return [*self._written, *self._command_words([word, *self._unread])]
            elif self._command == "down":
                raise UsageError(
                    "`down` removes the whole project. For one service, use "
                    "`readyup stop SERVICE` or `readyup scale SERVICE=0`."
                )
            else:
                self._arguments.append(word)
                self._written.append(word)
        if self._command == "restart" and not {*self._arguments, *_HELP} & {*self._written}:
            raise UsageError(
                "`restart` needs the names of services. For the whole project, use `readyup stop` "
                "and then `readyup start`."
            )
        return self._written

    def _command_words(self, words: list[str]) -> list[str]:
        """Return the words as the command's, unless an earlier release could run the line."""
        own = words[: words.index("--")] if "--" in words else words
        given = [
            (*_split_option(word), following)
            for word, following in zip(own, [*own[1:], ""], strict=True)
            if word.startswith("-") and word != "-"
        ]
        flags = {flag for flag, _, _ in given}
        if not flags <= self._options.keys():
            return ["--", *words]
        if any(map(_OWN_AFTER_COMMAND.fullmatch, [*own, *map("{}={}".format, own, own[1:])])):
            return words
        shared = [
            (flag, following if attached is None else attached)
            for flag, attached, following in given
            if _LONG_FORMS.get(flag, flag) in _SHARED_WITH_PROGRAMS
        ]
        selecting = (self._around.selects(_LONG_FORMS.get(it, it), value) for it, value in shared)
        if not (shared and flags.isdisjoint(_NEW_IN_EXEC) and all(selecting)):
            return ["--", *words]
        shown = " ".join(f"{flag} {value}" for flag, value in shared)
        self._around.note(
            f"Treating `{shown}` as an option of readyup. To pass it to the command, put `--` "
            f"before `{words[0]}`."
        )
        return words

    def _read_option(self, word: str) -> None:
        flag, attached = _split_option(word)
        following = attached if attached is not None else next(iter(self._unread), None)
        meant = self._meaning(flag, following)
        habit = None if meant in self._options else self._habits.get(meant)
        if habit is None and meant not in self._options:
            self._written.append(word)
            return
        takes_value, value = habit.takes_value if habit else self._options[meant], attached
        if takes_value and attached is None and self._unread:
            value = self._unread.popleft()
        elif not takes_value and attached and not word.startswith("--") and word[2] != "=":
            # The other letters are options too, as in `-it`.
            self._unread.appendleft(f"-{attached}")
            value = None
        if habit:
            self._written += self._translated(flag, habit, value)
        else:
            self._written += self._own_option(meant, value)

    def _meaning(self, flag: str, following: str | None) -> str:
        """Return the option that a flag stands for, where Compose gives it another meaning."""
        text = following or ""
        is_path = bool(_PATH.fullmatch(text)) and (text == "-" or not text.startswith("-"))
        match self._command, flag:
            case "logs", "-f" if not (is_path or self._around.file_kind(text) == "compose"):
                return "--follow"
            case "exec" | "run", "-i":
                # A key is of no use without a host.
                is_key = is_path or (self._is_remote and self._around.file_kind(text) == "key")
                return flag if is_key else "--interactive"
            case "run", "-p" if re.fullmatch(r".*:.*|[\d-]+(/\w+)?", text):
                return "--publish"
            case "version", "-f":
                return "--format"
        return flag

    def _own_option(self, flag: str, value: str | None) -> list[str]:
        match self._typed, flag, value:
            case ("logs", "-n" | "--tail", "all" | "-1") | ("up", "--pull", "policy"):
                return []
            case "up", "--timeout", str() if value.isdecimal():
                raise UsageError(
                    "For Compose's `up --timeout`, set `stop_grace_period` in the file. To limit "
                    f"the wait for readiness, write --wait-timeout {value} or --timeout {value}s."
                )
            case "doctor", "--report", str():
                # The parser has no option whose value is optional, so the file is an argument.
                is_like_option = value.startswith("-") and value != "-"
                return [flag, f"./{value}" if is_like_option else value] if value else [flag]
        if value is None:
            return [flag]
        return [flag, value] if self._options[flag] else [f"{flag}={value}"]

    def _translated(self, flag: str, habit: Habit, value: str | None) -> list[str]:
        if value is not None and value in habit.by_value:
            return list(habit.by_value[value])
        if habit.takes_value and value is None:
            raise UsageError(f"{flag} needs a value.")
        if habit.pointer:
            shown = f"{flag} {value}" if habit.takes_value else flag
            raise UsageError(f"`{self._typed}` has no {shown}: {habit.pointer}.")
        if not habit.takes_value and value not in (None, "true"):
            raise UsageError(f"{flag} takes no value here.")
        return [word.replace("{}", value or "") for word in habit.words]
