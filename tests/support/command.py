"""Runs a program in a subprocess, and gives tests access to its output."""

import json
import re
import subprocess
from dataclasses import dataclass
from functools import partial

from support.waiting import wait_for

COMMAND_TIMEOUT = 240
"""Seconds that a command may take on a busy machine. Less than readyup's default timeout."""


@dataclass(frozen=True, repr=False)
class Result:
    """A command's exit code and output. `code` is None while it still runs."""

    args: list
    code: int | None
    stdout: str
    stderr: str

    def __repr__(self):
        return (
            f"$ {' '.join(self.args)}  (exit {self.code})\n"
            f"[stdout]\n{self.stdout[-8000:]}\n[stderr]\n{self.stderr[-8000:]}"
        )

    @property
    def output(self):
        return self.stdout + self.stderr

    def json(self):
        return json.loads(self.stdout)

    def events(self, event=None, **fields):
        """Return the JSON events on stdout, optionally only those of one kind with these fields."""
        wanted = fields if event is None else {"event": event, **fields}
        parsed = [json.loads(line) for line in self.stdout.split("\n")[:-1]]
        return [e for e in parsed if wanted.items() <= e.items()]

    def states(self, service):
        """Return the states that a service's replicas went through, in order."""
        return [event["state"] for event in self.events("replica", service=service)]

    @property
    def verdict(self):
        last = self.events()[-1]
        assert last["event"] == "verdict", str(self)
        return last

    @property
    def failure(self):
        """The verdict's only failure."""
        failures = self.verdict["failures"]
        assert len(failures) == 1, str(self)
        return failures[0]

    @property
    def critical(self):
        """The one CRITICAL line, which must come last."""
        lines = self.stderr.splitlines()
        found = [line for line in lines if line.startswith("CRITICAL:")]
        assert len(found) == 1, str(self)
        assert found[0] == lines[-1], str(self)
        return found[0]

    @property
    def quotes(self):
        """The quoted logs on stderr, as lines without their prefix, by replica name."""
        pattern = r"^--- begin container log: (\S+) .*?\n(.*?)^--- end container log: \1 ---$"
        return {
            name: [line.removeprefix("  | ") for line in body.splitlines()]
            for name, body in re.findall(pattern, self.stderr, re.M | re.S)
        }

    def expect(self, code):
        __tracebackhide__ = True
        assert self.code == code, str(self)
        # A container's traceback is printed with a prefix, so one without it is readyup's own.
        assert not re.search(r"^Traceback \(most recent|^╭.* Traceback", self.stderr, re.M), str(
            self
        )
        return self


_new_process = partial(subprocess.Popen, stdin=subprocess.DEVNULL)


class Command:
    """A running program. Its output goes to files, so it never blocks on a full pipe."""

    def __init__(self, args, *, cwd, env, logs, launch=_new_process):
        self._args = [str(arg) for arg in args]
        self._stdout, self._stderr = logs.with_suffix(".out"), logs.with_suffix(".err")
        with self._stdout.open("wb") as stdout, self._stderr.open("wb") as stderr:
            self.process = launch(self._args, cwd=cwd, env=env, stdout=stdout, stderr=stderr)

    def so_far(self):
        code = self.process.poll()
        streams = (p.read_bytes().decode(errors="replace") for p in (self._stdout, self._stderr))
        return Result(self._args, code, *streams)

    def wait(self, timeout=COMMAND_TIMEOUT):
        __tracebackhide__ = True
        try:
            self.process.wait(timeout)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"Still running after {timeout}s:\n{self.so_far()}") from None
        return self.so_far()

    def wait_for_line(self, pattern, timeout=COMMAND_TIMEOUT):
        """Return the first match of a regular expression on either stream."""
        return self._wait_until(lambda r: re.search(pattern, r.output, re.M), pattern, timeout)

    def wait_for_event(self, event, timeout=COMMAND_TIMEOUT, **fields):
        """Return the first JSON event of this kind that has the given fields."""
        what = f"{event} {fields}"
        return self._wait_until(lambda r: r.events(event, **fields), what, timeout)[0]

    def signal(self, number):
        self.process.send_signal(number)

    def kill(self):
        self.process.kill()
        self.process.wait(COMMAND_TIMEOUT)

    def _wait_until(self, find, what, timeout):
        def found_or_ended():
            result = self.so_far()
            return find(result) or result.code is not None

        try:
            wait_for(found_or_ended, timeout)
        except AssertionError:
            raise AssertionError(f"No {what} after {timeout}s:\n{self.so_far()}") from None
        found = find(self.so_far())
        assert found, f"Ended without {what}:\n{self.so_far()}"
        return found
