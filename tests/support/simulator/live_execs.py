"""Execs in a `LiveEngine`'s containers. A few commands are supported, and run on this machine."""

import os
import signal
import subprocess
from contextlib import suppress

from support.simulator.engine import ApiError


class Exec:
    """One exec, run as a local process with its paths translated to this machine's."""

    def __init__(self, container, options, files):
        self.container, self._files, self.process = container, files, None
        self.takes_input = options.get("AttachStdin", False)
        if options.get("Tty"):
            raise ApiError(501, "the simulator has no terminal")
        self._command = self._translate_command(*options["Cmd"])
        variables = [*container.config["Env"], *(options.get("Env") or ())]
        self._environment = {"PATH": os.defpath} | dict(it.split("=", 1) for it in variables)

    def _translate_command(self, program, *arguments):
        if program == "cat" and "/proc/net/tcp" in arguments:
            rows = (f"0: 00000000:{it:04X} 00000000:0000 0A" for it in self.container.run.ports)
            return ["printf", r"%s\n", "sl local_address rem_address st", *rows]
        if program in ("cat", "ls", "touch"):
            return [
                program,
                *(self._translate_argument(it, program == "touch") for it in arguments),
            ]
        # A path inside a script cannot be translated, so it would refer to this machine's files.
        if program == "sh" and not any("/" in it or ".." in it for it in arguments):
            return [program, *arguments]
        raise ApiError(501, f"the simulator cannot exec {[program, *arguments]}")

    def _translate_argument(self, word, writing):
        if word.startswith("-"):
            return word
        try:
            return self._files.path(self.container, word, writing=writing)
        except OSError as error:
            raise ApiError(501, f"the simulator cannot exec that: {error}") from None

    def start(self):
        self.process = subprocess.Popen(
            self._command,
            cwd=self._files.path(self.container, "/"),
            env=self._environment,
            stdin=subprocess.PIPE if self.takes_input else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )

    def state(self):
        code = self.process.poll() if self.process else None
        running = bool(self.process) and code is None
        return {"Running": running, "ExitCode": 128 - code if code and code < 0 else code}

    def kill(self):
        if self.state()["Running"]:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
