"""Runs the tool that reads a source: `op`, `sops`, `vault` or the user's own command."""

from __future__ import annotations

import os
import selectors
import signal
import subprocess
import termios
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from readyup.supervisor.references.syntax import Source
from readyup.supervisor.references.values import MAX_OUTPUT_BYTES, FetchError
from readyup.supervisor.util import clock
from readyup.supervisor.util.log import ignoring
from readyup.supervisor.util.masking import Masker
from readyup.supervisor.util.text import decode_end

_MAX_STDERR_BYTES = 4096
_MAX_TOKEN_LENGTH = 64 * 1024
_POLL_INTERVAL = 0.02
_KILL_TIMEOUT = 5.0
_SOPS_EXTENSIONS = (".yaml", ".yml", ".json", ".env", ".ini")


@dataclass(frozen=True)
class Conditions:
    """Where and for how long a source is read."""

    directory: str
    environ: Mapping[str, str] = field(repr=False)
    timeout: float
    # Set when the result is no longer wanted.
    stop: threading.Event
    # Whether the tool may use the terminal, to ask for a password.
    has_terminal: bool = False

    @property
    def timed_out(self) -> str:
        return f"it timed out after {self.timeout:g}s; set READYUP_FETCH_TIMEOUT to wait longer"


def run_tool(source: Source, conditions: Conditions) -> bytes:
    """Return the tool's stdout, or raise `FetchError`."""
    words, has_terminal = _command_line(source), conditions.has_terminal
    variables = _vault_variables(source, conditions) if source.kind == "vault" else {}
    with _restoring_terminal(has_terminal and os.isatty(0)):
        try:
            process = subprocess.Popen(
                words,
                cwd=conditions.directory,
                env={**conditions.environ, **variables},
                stdin=None if has_terminal and os.isatty(0) else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                # Tools prompt on stderr, and many only if it is a terminal.
                stderr=None if has_terminal and os.isatty(2) else subprocess.PIPE,
                # Only the foreground process group can read from the terminal.
                process_group=None if has_terminal else 0,
            )
        except FileNotFoundError:
            raise FetchError(f"{words[0]!r} was not found; install it or put it on PATH") from None
        except OSError as error:
            raise FetchError(f"{words[0]!r} cannot be run: {error.strerror}") from None
        except UnicodeEncodeError:
            raise FetchError("the locale cannot encode its arguments; use a UTF-8 locale") from None
        stdout, stderr = bytearray(), bytearray()
        try:
            problem = _collect(process, stdout, stderr, conditions)
        finally:
            _end(process, has_own_group=not has_terminal)
    if problem is None and (code := process.returncode):
        problem = f"it exited with code {code}" if code > 0 else f"it was killed by signal {-code}"
    if problem is None:
        return bytes(stdout)
    # A tool may print its result on both streams, as a script with `set -x` does.
    masker = Masker()
    masker.learn([stdout.decode(errors="replace"), variables.get("VAULT_TOKEN", "")])
    raise FetchError(problem, masker.mask(decode_end(stderr, _MAX_STDERR_BYTES)))


def _command_line(source: Source) -> list[str]:
    if source.kind == "op":
        return ["op", "read", "--no-newline", source.path]
    if source.kind == "vault":
        version = [f"-version={it}" for it in [source.option("version")] if it]
        return ["vault", "kv", "get", "-format=json", *version, "--", source.path]
    if source.kind == "sops":
        # sops takes a file with any other extension to be binary, and that has no keys.
        is_yaml = source.is_document and not source.path.endswith(_SOPS_EXTENSIONS)
        given = source.option("format") or ("yaml" if is_yaml else None)
        output = "json" if source.is_document else given
        types = {"--input-type": given, "--output-type": output}
        flags = [f"{flag}={name}" for flag, name in types.items() if name]
        return ["sops", "--decrypt", *flags, os.path.join(".", os.path.expanduser(source.path))]
    return list(source.words)


def _vault_variables(source: Source, conditions: Conditions) -> dict[str, str]:
    """Return the options as variables, which keeps the token off the command line."""
    token = None
    if name := source.option("token_env"):
        token = conditions.environ.get(name, "")
    elif path := source.option("token_file"):
        try:
            with open(os.path.join(conditions.directory, os.path.expanduser(path)), "rb") as file:
                token = file.read(_MAX_TOKEN_LENGTH).decode(errors="replace").strip()
        except OSError as error:
            raise FetchError(f"its token_file cannot be read: {error.strerror}") from None
    if token is not None and not (token and token.isprintable()):
        raise FetchError(
            f"its {'token_env' if name else 'token_file'} is empty or is not a valid token"
        )
    variables = {
        "VAULT_ADDR": source.option("address"),
        "VAULT_NAMESPACE": source.option("namespace"),
        "VAULT_TOKEN": token,
    }
    return {key: value for key, value in variables.items() if value}


def _collect(
    process: subprocess.Popen[bytes], stdout: bytearray, stderr: bytearray, conditions: Conditions
) -> str | None:
    """Read the output until the tool exits. If it must be stopped first, return the reason."""
    deadline = clock.monotonic() + conditions.timeout
    with selectors.DefaultSelector() as selector:
        for pipe, buffer in ((process.stdout, stdout), (process.stderr, stderr)):
            if pipe:
                selector.register(pipe, selectors.EVENT_READ, buffer)
        while not conditions.stop.is_set():
            # An agent that the tool has started may keep the pipes open, so their end is no sign.
            has_exited = process.poll() is not None
            ready = selector.select(0 if has_exited else _POLL_INTERVAL)
            for key, _ in ready:
                if data := os.read(key.fd, 2**16):
                    key.data.extend(data)
                else:
                    selector.unregister(key.fd)
            del stderr[:-_MAX_STDERR_BYTES]
            if len(stdout) > MAX_OUTPUT_BYTES:
                return f"its output is over the limit of {MAX_OUTPUT_BYTES >> 20} MiB"
            if has_exited and not ready:
                return None
            if clock.monotonic() > deadline:
                return conditions.timed_out
    return "it was interrupted"


def _end(process: subprocess.Popen[bytes], *, has_own_group: bool) -> None:
    if process.poll() is None:
        with ignoring(OSError, subprocess.TimeoutExpired):
            (os.killpg if has_own_group else os.kill)(process.pid, signal.SIGKILL)
            process.wait(_KILL_TIMEOUT)
    for pipe in filter(None, (process.stdout, process.stderr)):
        pipe.close()


@contextmanager
def _restoring_terminal(is_used: bool) -> Iterator[None]:
    """Restore the terminal's modes, because a tool that is killed at a prompt leaves echo off."""
    modes = termios.tcgetattr(0) if is_used else None
    try:
        yield
    finally:
        with ignoring(termios.error):
            if modes and termios.tcgetattr(0) != modes:
                termios.tcsetattr(0, termios.TCSANOW, modes)
