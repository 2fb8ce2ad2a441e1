"""The child process that imports the handler and runs tasks. The worker may kill and restart it."""

from __future__ import annotations

import importlib
import inspect
import json
import os
import queue
import signal
import socket
import sys
import threading
import traceback
import warnings
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager, suppress
from functools import reduce
from typing import TYPE_CHECKING, Any, Callable, NoReturn

from . import protocol
from .calls import CallError
from .console import describe, without_kit
from .shorten import end_of, start_of
from .task import CURRENT_TASK, Task, TrackingExecutor

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

_MAX_CAUSE_LENGTH = 2000
_MAX_TRACEBACK_LENGTH = 8000


def main() -> None:
    connection = socket.socket(fileno=int(sys.argv[1]))
    connection.set_inheritable(False)
    # Under `tty: true` this process group is in the background, so using the terminal would stop
    # it.
    for stop in (signal.SIGTTIN, signal.SIGTTOU):
        signal.signal(stop, signal.SIG_IGN)
    runner = _Runner(connection)
    name, concurrency = sys.argv[2], int(sys.argv[3])
    sys.argv[:] = [name]
    sys.path.insert(0, os.getcwd())
    try:
        runner.load(name)
    except BaseException as error:
        _log(_traceback(error))
        runner.send("broken", describe(error))
        return
    runner.send("loaded")
    runner.serve(concurrency)


class _Runner:
    """Runs the handler for each task that the worker sends, and sends back the outcome."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket, self._send_lock, self._pid = connection, threading.Lock(), os.getpid()
        self._inbox: queue.SimpleQueue[tuple[str, Task, str] | None] = queue.SimpleQueue()
        # By token: the running attempts, and functions that cancel those that are coroutines.
        self._tasks: dict[str, Task] = {}
        self._interrupts: dict[str, Callable[[], object]] = {}

    def load(self, name: str) -> None:
        module, _, path = name.partition(":")
        handler: Any = reduce(getattr, path.split("."), importlib.import_module(module))
        if not callable(handler):
            raise TypeError(f"{name} is a {type(handler).__name__}, which cannot be called")
        self._handler, self._argument_count = handler, _arity(name, handler)
        inner = (handler, inspect.unwrap(handler), type(handler).__call__)
        self._is_async = any(map(inspect.iscoroutinefunction, inner))

    def send(self, *message: object) -> None:
        _flush()
        with self._send_lock:
            self._socket.sendall(json.dumps(message).encode() + b"\n")

    def serve(self, concurrency: int) -> None:
        """Run tasks until the worker closes the socket.

        With a concurrency of 1, every task runs on the thread that imported the handler.
        """
        self._dispatch: Callable[[tuple[str, Task, str] | None], object] = self._inbox.put
        if self._is_async:
            self._serve_coroutines()
            return
        for target in (self._read_messages, *[self._run_tasks] * (concurrency - 1)):
            threading.Thread(target=target, name="readyup-task", daemon=True).start()
        self._run_tasks()

    def _read_messages(self) -> None:
        with suppress(OSError), self._socket.makefile("rb") as lines:
            for kind, token, *rest in map(json.loads, lines):
                if kind == "run":
                    id_, attempt, queue_order, payload = rest
                    task = self._tasks[token] = Task(
                        id_, attempt, queue_order, awaited=self._is_async
                    )
                    self._dispatch((token, task, payload))
                elif to_stop := self._tasks.get(token):
                    to_stop._stop_reason = rest[0]
                    self._interrupts.get(token, bool)()
        self._dispatch(None)

    def _run_tasks(self) -> None:
        while job := self._inbox.get():
            token, task, payload = job
            with self._attempt(token, task) as set_result:
                value = self._call(task, payload)
                set_result(_run_in_new_loop(value) if inspect.isawaitable(value) else value)
        self._inbox.put(None)

    def _serve_coroutines(self) -> None:
        import asyncio

        async def attempt(token: str, task: Task, payload: str) -> None:
            current = asyncio.current_task()
            assert current is not None
            CURRENT_TASK.set(task)
            with self._attempt(token, task) as set_result:
                self._interrupts[token] = lambda: loop.call_soon_threadsafe(current.cancel)
                value = None if task.cancelled else self._call(task, payload)
                set_result(await value if inspect.isawaitable(value) else value)

        def start_attempt(job: tuple[str, Task, str] | None) -> None:
            if job is None:
                loop.stop()
                return
            # The event loop keeps only weak references to its tasks.
            started = loop.create_task(attempt(*job))
            running.add(started)
            started.add_done_callback(running.discard)

        running: set[object] = set()
        loop = _event_loop()
        loop.set_default_executor(TrackingExecutor(thread_name_prefix="asyncio"))
        self._dispatch = lambda job: loop.call_soon_threadsafe(start_attempt, job)
        threading.Thread(target=self._read_messages, name="readyup-task", daemon=True).start()
        loop.run_forever()

    def _call(self, task: Task, payload: str) -> Any:
        return self._handler(*(json.loads(payload), task)[: self._argument_count])

    @contextmanager
    def _attempt(self, token: str, task: Task) -> Iterator[Callable[[Any], None]]:
        """Run one attempt in the block, and send its outcome to the worker.

        The block passes the handler's result to the function that is yielded.
        """
        values: list[Any] = []
        try:
            yield values.append
        except BaseException as error:
            if os.getpid() != self._pid:
                _exit_forked_child(error)
            text = "" if task.cancelled else _traceback(error)
            if text:
                _log(f"readyup_agent: task {task.id} failed:\n{text}")
            # A called task has already used its own attempts. Retrying here would multiply the
            # attempts at every level of calls.
            operation = "reject" if isinstance(error, CallError) else "fail"
            cause = start_of(describe(error), _MAX_CAUSE_LENGTH)
            outcome = operation, f"{cause}\n{end_of(text, _MAX_TRACEBACK_LENGTH)}".rstrip()
        else:
            if os.getpid() != self._pid:
                _exit_forked_child(SystemExit(0))
            try:
                outcome = "succeed", protocol.encode(values[0], "result")
            except ValueError as error:
                outcome = "reject", str(error)
        del self._tasks[token]
        self._interrupts.pop(token, None)
        if task.cancelled and task._threads:
            arguments = token, task, outcome
            threading.Thread(target=self._report_after_threads, args=arguments, daemon=True).start()
        else:
            self.send("ended", token, *outcome)

    def _report_after_threads(self, token: str, task: Task, outcome: tuple[str, str]) -> None:
        for future in task._threads.copy():
            with suppress(BaseException):
                future.result()
        self.send("ended", token, *outcome)


def _exit_forked_child(error: BaseException) -> NoReturn:
    """Exit a forked child that has left the handler. Only the parent reports the outcome."""
    code = (error.code or 0) if isinstance(error, SystemExit) else _traceback(error).rstrip()
    if not isinstance(code, int):
        _log(f"{code}\n")
    _flush()
    os._exit(code & 255 if isinstance(code, int) else 1)


def _log(text: str) -> None:
    # A handler may have closed or replaced the stream.
    with suppress(Exception):
        sys.stderr.write(text)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()


def _event_loop() -> AbstractEventLoop:
    """Return the loop used during the import, if any, since locks and clients are bound to it."""
    import asyncio

    with suppress(RuntimeError), warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        if not (loop := asyncio.get_event_loop()).is_closed():
            return loop
    asyncio.set_event_loop(loop := asyncio.new_event_loop())
    return loop


def _arity(name: str, handler: Callable[..., Any]) -> int:
    try:
        signature = inspect.signature(handler)
    except ValueError:
        return 1
    fits = []
    for count in (1, 2):
        with suppress(TypeError):
            signature.bind(*[None] * count)
            fits.append(count)
    if not fits:
        raise TypeError(f"{name} must take (payload) or (payload, task), not {signature}")
    # An optional second argument, as in `graph.invoke(input, config=None)`, does not receive the
    # task unless it is named `task`.
    return 2 if list(signature.parameters)[1:2] == ["task"] and 2 in fits else fits[0]


def _run_in_new_loop(value: Awaitable[Any]) -> Any:
    import asyncio

    async def wait() -> Any:
        return await value

    return asyncio.run(wait())


def _traceback(error: BaseException) -> str:
    return "".join(traceback.format_exception(type(error), error, without_kit(error.__traceback__)))
