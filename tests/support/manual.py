"""Follows a page of the manual as a reader would: it writes the files and runs the commands.

| A code block | Is |
|---|---|
| That begins with `# NAME` | The file of that name |
| Of the language `diff`, that begins with `# NAME` | An edit of that file |
| Of the language `console` | Commands behind `$ `, each with some lines of its output |

A command must exit 0, unless `$ echo $?` follows it and shows another code. In its output, `…`
stands for any text. Other blocks are not run.
"""

import os
import re
from dataclasses import dataclass, field

from support.ports import free_port
from support.project import READYUP
from support.standins import PYTHON_IMAGE, REDIS_IMAGE, ROOT
from support.waiting import wait_for

# What differs from run to run: a replica's suffix, a duration, and a count of answers.
_VARYING = [
    (r"(?<=-\d-)[0-9a-f]{4}\b", "xxxx"),
    (r"\b(\d+m ?)?\d+(\.\d+)?s\b|\b\d+m\b", "Ns"),
    (r"\b[1-9]\d* answers\b", "N answers"),
    (r"\s+", " "),
]
# These only look, so they are repeated until a daemon has done its work.
_REPEATED = ("readyup status", "readyup logs")


@dataclass(frozen=True)
class File:
    """A file that the page shows whole."""

    name: str
    text: str

    def apply(self, files):
        files[self.name] = self.text


@dataclass(frozen=True)
class Edit:
    """A change to a file that the page has shown before."""

    name: str
    old: str
    new: str

    def apply(self, files):
        assert files[self.name].count(self.old) == 1, f"{self} must match in one place"
        files[self.name] = files[self.name].replace(self.old, self.new)


@dataclass
class Command:
    """A shell command, with the output and the exit code that the page shows."""

    line: str
    shown: list[str] = field(default_factory=list)
    code: int = 0

    def missing_from(self, output):
        lines = [_normalized(line) for line in output.splitlines()]
        return [it for it in self.shown if not any(map(_pattern(it).fullmatch, lines))]


def _normalized(line):
    for pattern, replacement in _VARYING:
        line = re.sub(pattern, replacement, line)
    return line.strip()


def _pattern(line):
    return re.compile(".*".join(map(re.escape, _normalized(line).split("…"))))


def blocks(text):
    """Return the language and the body of each code block."""
    return re.findall(r"^```(\w*)\n(.*?)^```$", text, re.M | re.S)


def steps(text):
    """Yield a page's files, edits and commands, in order."""
    for language, body in blocks(text):
        named = re.match(r"# ([\w./-]+)\n", body)
        if language == "console":
            yield from _commands(body)
        elif named and language == "diff":
            lines = body.splitlines(keepends=True)[1:]
            old, new = ("".join(it[1:] for it in lines if it[0] != sign) for sign in "+-")
            yield Edit(named[1], old, new)
        elif named:
            yield File(named[1], body[named.end() :])


def _commands(body):
    commands = []
    for part in re.split(r"^\$ ", body, flags=re.M)[1:]:
        line, *shown = part.splitlines()
        if line == "echo $?":
            commands[-1].code = int(*shown)
        else:
            commands.append(Command(line, [it for it in shown if it.strip() not in ("", "…")]))
    return commands


def page(name):
    return (ROOT / "docs" / name).read_text()


def _open_redis_image(project):
    """Make a Redis image that, like the official one, accepts clients with no password."""
    container = project.engine.containers.create(REDIS_IMAGE)
    try:
        command = 'CMD ["redis-server", "--protected-mode", "no"]'
        container.commit(f"{project.name}-redis", "latest", changes=[command])
    finally:
        container.remove(v=True)
    return f"{project.name}-redis"


class Reader:
    """Follows pages in a test project. `name` is what they call the project."""

    def __init__(self, project, name="hello"):
        self.project = project
        self.substitutes = {
            name: project.name,
            "8080": free_port(),
            "python:3.13-slim": PYTHON_IMAGE,
            "redis:8-alpine": _open_redis_image(project),
        }
        """What stands in for the pages' names, images, ports and addresses."""
        self.prelude = ""
        """Shell code that runs before each command."""
        self._files = {}
        project.env["PATH"] = f"{READYUP.parent}{os.pathsep}{project.env['PATH']}"
        project.env["no_proxy"] = "*"

    def _steps(self, text):
        pattern = "|".join(rf"(?<!\w){re.escape(it)}(?!\w)" for it in self.substitutes)
        return steps(re.sub(pattern, lambda found: str(self.substitutes[found[0]]), text))

    def write_files(self, text):
        """Write the files as the page leaves them, and run none of its commands."""
        for step in self._steps(text):
            if not isinstance(step, Command):
                self._write(step)

    def follow(self, text):
        for step in self._steps(text):
            if isinstance(step, Command):
                self._check(step)
            else:
                self._write(step)

    def _write(self, step):
        step.apply(self._files)
        self.project.write(step.name, self._files[step.name].encode())

    def _check(self, command):
        results = []

        def run():
            results.append(self.project.spawn("sh", "-c", self.prelude + command.line).wait())
            return results[-1].code == command.code and not command.missing_from(results[-1].output)

        try:
            wait_for(run, 90) if command.line.startswith(_REPEATED) else run()
        finally:
            # pytest shows this after a failure, or with -s.
            print(f"$ {command.line}", *(it.output for it in results[-1:]), sep="\n")
        assert command.missing_from(results[-1].expect(command.code).output) == []
