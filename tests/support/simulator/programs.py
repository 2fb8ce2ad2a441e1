"""The programs that run in simulated containers: the steps of `agent_program.py`, or the store."""

import itertools
import sys

from readyup.supervisor.model.proxies import HEALTH_PORT

STORE_PORT = 6379


class Run:
    """One run of a container's program, from its start to its exit. `exit` ends the container."""

    def __init__(self, container, timer, exit, changed, resolve=None, gates=()):
        self.ports, self.reported, self.ended = set(), False, False
        self._container, self._timer, self._exit, self._changed = container, timer, exit, changed
        self._resolve, self._gates = resolve, gates
        # How many streams its clients hold open through a proxy, and how many requests it had.
        self.streams = self.requests = 0
        self.is_hung = False
        command = container.config["Cmd"]
        steps = [f"tcp={STORE_PORT}"] if command[:1] == ["redis-server"] else command[2:]
        if "haproxy" in str(container.config.get("Entrypoint")):
            steps = [f"tcp={HEALTH_PORT}"]
        if container.config.get("Entrypoint") == ["sleep"]:
            steps = [f"sleep={command[0]}", "exit=0"]
        self._steps = iter(steps)
        timer.later(0.01, self._run_steps)

    def hang(self):
        self.ports, self.is_hung = set(), True

    def _run_steps(self):
        while not self.ended and (step := next(self._steps, None)):
            name, _, value = step.partition("=")
            if name == "gate" and value not in self._gates:
                self._steps = itertools.chain([step], self._steps)
                name, value = "sleep", 0.05
            if name == "sleep":
                self._timer.later(float(value), self._run_steps)
                return
            getattr(self, f"do_{name}")(value)
            self._changed()

    def do_gate(self, _):
        """The gate is open."""

    def do_if(self, value):
        """`if=GATE:STEP` takes the step only if the gate is open."""
        gate, _, step = value.partition(":")
        if gate in self._gates:
            self._steps = itertools.chain([step], self._steps)

    def do_print(self, text):
        self._container.log.append(text)

    def do_touch(self, path):
        if storage := self._container.storage_at(path):
            storage.files.add(path.rpartition("/")[2])

    def do_move(self, folders):
        source, target = map(self._container.storage_at, folders.split(":"))
        if source is not target:
            target.files |= source.files
            source.files = set()

    def do_import(self, module):
        if module not in sys.stdlib_module_names:
            self._crash(f"ModuleNotFoundError: No module named {module!r}")

    def do_raise(self, message):
        self._crash(f"RuntimeError: {message}")

    def do_exit(self, code):
        self._exit(int(code))

    def do_tcp(self, port):
        self.ports.add(int(port))

    do_http = do_tcp

    def do_connect(self, name):
        """Print the versions and addresses that a name leads to, or crash if none listens."""
        found = self._resolve(name)
        if not found:
            self._crash("socket.gaierror: [Errno -2] Name or service not known")
        elif not any(it.run.ports for it in found):
            self._crash("ConnectionRefusedError: [Errno 111] Connection refused")
        else:
            self._container.log += [
                f"reached {it.variable('V')} at {it.addresses[0]}" for it in found
            ]

    def do_need(self, name):
        """Crash, with no word about connections, unless a service listens."""
        if not any(it.run.ports for it in self._resolve(name)):
            self._crash("RuntimeError: startup failed")

    def do_kit(self, _):
        """Reporting needs no preparation here."""

    def do_ready(self, _):
        self.reported = True

    def _crash(self, last_line):
        self._container.log += ["Traceback (most recent call last):", last_line]
        self._exit(1)
