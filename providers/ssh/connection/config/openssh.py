"""Asks the installed ssh for a host's options, with `ssh -G`."""

from __future__ import annotations

import glob
import os
import re
import tempfile
from collections.abc import Iterator

from readyup.providers.ssh.connection.config import syntax
from readyup.providers.ssh.connection.config.options import (
    DEFAULTS,
    FILE_LISTS,
    USED,
    Options,
    Query,
    account,
    expand_path,
)
from readyup.providers.ssh.connection.config.syntax import Directive
from readyup.providers.ssh.connection.programs import run_program
from readyup.supervisor.errors import ConfigError
from readyup.supervisor.util.log import ignoring
from readyup.supervisor.util.text import one_line

_FILE_READ = re.compile(r"^debug1: Reading configuration data (.*?)\r?$", re.MULTILINE)
_NOT_AN_ERROR = re.compile(r"debug\d: |OpenSSH_")


class RejectedError(ConfigError):
    """ssh did not print the options, or printed those of another home folder."""


def ask_ssh(program: str, query: Query) -> Options:
    given = [f"-o{key}={value}" for key, value in query.overrides().items() if key != "user"]
    user = ["-l", query.user] if query.user else []
    try:
        with tempfile.TemporaryDirectory(prefix="readyup-") as scratch:
            files = [] if _home_is_the_accounts() else ["-F", _write_combined_config(scratch)]
            result = run_program([program, "-GTv", *files, *user, *given, "--", query.host])
            read = dict.fromkeys(_FILE_READ.findall(result.errors))
            directives = [it for path in read for it in syntax.directives_if_readable(path)]
    except OSError as error:
        raise ConfigError(
            f"Your ssh config cannot be used: `ssh -G {query.host}` failed: "
            f"{error.strerror or error}. Check its `Match exec` commands."
        ) from error

    options = Options(query.host)
    for line in result.output.split("\n"):
        keyword, _, value = line.partition(" ")
        if keyword in USED:
            options.values.setdefault(keyword, []).append(value)
    if result.code or not options.values.keys() >= {"hostname", "port", "user"}:
        said = [it for it in result.errors.splitlines() if not _NOT_AN_ERROR.match(it)]
        why = one_line(" ".join(said)) or f"exit code {result.code}"
        raise RejectedError(f"Your ssh config cannot be used: `ssh -G {query.host}` says: {why}")
    for directive in directives if files else ():
        if directive.keyword == "match" and "%d" in directive.rest.replace("%%", ""):
            why = "ssh does not expand %d from $HOME; write ~ instead"
            raise RejectedError(str(directive.refusal(why)))
    _restore_paths(options, directives)
    return options


def _home_is_the_accounts() -> bool:
    entry = account()
    return entry is not None and os.path.expanduser("~") == entry.pw_dir


def _write_combined_config(scratch: str) -> str:
    """Write a file for `-F`, because ssh would otherwise ignore `$HOME`.

    `-F` also turns off the system's config, so the file includes both.
    """
    system = _as_user_config(syntax.SYSTEM_CONFIG, scratch, 0)
    readable = [it for it in (syntax.user_config(), system) if os.access(it, os.R_OK)]
    return _write(scratch, [_include(readable)])


def _as_user_config(path: str, scratch: str, depth: int) -> str:
    """Return a file that means under `-F` what this system file means without it.

    Under `-F`, a relative Include would start at ~/.ssh. Only a file that leads to one is copied.
    """
    directives, folder = syntax.directives_if_readable(path), os.path.dirname(syntax.SYSTEM_CONFIG)
    lines, changed = [f"{it.spelling} {it.rest}" for it in directives], False
    for index, directive in enumerate(directives):
        if directive.keyword == "include" and depth < syntax.MAX_INCLUDE_DEPTH:
            words = directive.words()
            files = [it for word in words for it in syntax.included_paths(word, folder)]
            copies = [_as_user_config(it, scratch, depth + 1) for it in files]
            if copies != files or not all(map(os.path.isabs, words)):
                lines[index], changed = _include(copies), True
    return _write(scratch, lines) if changed else path


def _include(paths: list[str]) -> str:
    return " ".join(["Include", *map(syntax.quote_word, map(glob.escape, paths))]) if paths else ""


def _write(scratch: str, lines: list[str]) -> str:
    descriptor, path = tempfile.mkstemp(dir=scratch)
    with open(descriptor, "wb") as file:
        file.write(os.fsencode("\n".join([*lines, ""])))
    return path


def _restore_paths(options: Options, directives: list[Directive]) -> None:
    """Replace the paths that ssh printed with the words in the config that they came from.

    ssh prints a list without its quotes, and expands `~` in some paths without regard to `$HOME`.
    """
    tokens, entry = options.tokens(), account()
    tokens["d"] = entry.pw_dir if entry else tokens["d"]

    def prints_as(words: list[str], printed: str) -> bool:
        with ignoring(ValueError):
            return printed == " ".join(words) or printed == " ".join(
                expand_path(it, tokens) for it in words
            )
        return False

    for keyword in (FILE_LISTS | {"identityagent"}) & options.values.keys():
        printed = " ".join(options.values[keyword])
        sources = (it for it in _spellings(keyword, directives) if prints_as(it, printed))
        literal = printed.replace("%", "%%")
        as_printed = re.split(r" (?=[/~])", literal) if keyword in FILE_LISTS else [literal]
        options.values[keyword] = next(sources, as_printed)


def _spellings(keyword: str, directives: list[Directive]) -> Iterator[list[str]]:
    yield from (it.words() for it in directives if it.keyword == keyword)
    if keyword in DEFAULTS:
        yield DEFAULTS[keyword]
