"""A simulated clock. Its threads are greenlets that take turns, so every run is repeatable."""

import heapq
import itertools
from collections import deque
from queue import Empty

from greenlet import getcurrent, greenlet

from readyup.supervisor.util.clock import Clock

EPOCH = 1_800_000_000.0
# While nothing happens, a wait's timeout fires later and later, by up to this many seconds. A busy
# machine may do the same, and it saves thousands of idle passes during a long outage.
_MAX_TIMEOUT_DELAY = 4.0


class Killed(BaseException):
    """Raised in the threads of a killed process. Their calls have no effect from then on."""


class Process:
    """A group of threads that die together."""

    def __init__(self):
        self.alive = True
        self.threads = {}
        self.on_death = []
        # None of its threads runs before this time, as after SIGSTOP.
        self.suspended_until = 0.0


class _Thread(greenlet):
    """A simulated thread."""

    # Counts its waits, so that a wake-up that was meant for an earlier one is ignored.
    turn = 0
    process = None


class Scheduler(Clock):
    """A clock that runs one simulated thread at a time, and skips the time that all wait."""

    def __init__(self):
        self.time = self._last_activity = 1000.0
        # A test changes this to step the wall clock.
        self.epoch = EPOCH
        # Exceptions that ended a thread, and errors that readyup logged. Any of them fails the run.
        self.crashes = []
        self._due, self._order = [], itertools.count()
        self._loop = getcurrent()
        self._dead = []

    # For the test

    def later(self, seconds, callback):
        heapq.heappush(self._due, (self.time + seconds, next(self._order), callback, None))

    def note_activity(self):
        self._last_activity = self.time

    def start(self, process, work, *arguments):
        def run():
            try:
                work(*arguments)
            except Killed:
                pass
            except Exception as error:
                self.crashes.append(error)
            finally:
                del process.threads[thread]

        thread = _Thread(run, self._loop)
        thread.process, process.threads[thread] = process, None
        self._wake(thread, 0)

    def kill(self, process):
        if process.alive:
            process.alive = False
            self._dead.append(process)
            for callback in process.on_death:
                callback()

    def run(self, seconds, until=lambda: False):
        """Advance the time by up to `seconds`. Stop early and return True if `until` is true."""
        due, deadline = self._due, self.time + seconds
        while True:
            while self._dead:
                for thread in list(self._dead.pop().threads):
                    if thread:
                        thread.throw(Killed)
            if until():
                return True
            if not due or due[0][0] > deadline:
                self.time = max(self.time, deadline)
                return False
            moment, _, what, turn = heapq.heappop(due)
            if turn is None:
                self.time = max(self.time, moment)
                what()
            elif moment < (resumes := what.process.suspended_until):
                heapq.heappush(due, (resumes, next(self._order), what, turn))
            elif turn == what.turn and what.process.alive and not what.dead:
                self.time = max(self.time, moment)
                what.turn += 1
                what.switch()

    @property
    def process(self):
        return getcurrent().process

    def _wake(self, thread, seconds):
        heapq.heappush(self._due, (self.time + seconds, next(self._order), thread, thread.turn))

    def _block(self, seconds):
        thread = getcurrent()
        if not thread.process.alive:
            raise Killed
        if seconds is not None:
            self._wake(thread, max(seconds, 0))
        self._loop.switch()

    # For readyup

    def monotonic(self):
        return self.time

    def now(self):
        return self.epoch + self.time

    def sleep(self, seconds):
        self._block(seconds)

    def event(self):
        return _Event(self)

    def lock(self):
        return _Lock(self)

    def queue(self):
        return _Queue(self)

    def spawn(self, name, work, *arguments):
        if not self.process.alive:
            raise Killed
        self.start(self.process, work, *arguments)

    def parallel(self, name, work, items, limit):
        outcomes, done = {}, self.event()

        def run(index):
            try:
                outcomes[index] = work(items[index]), None
            except Exception as error:
                outcomes[index] = None, error
            if len(outcomes) == len(items):
                done.set()

        for index in range(len(items)):
            self.spawn(name, run, index)
        if items:
            done.wait()
        results = [outcomes[index] for index in range(len(items))]
        for _, error in results:
            if error:
                raise error
        return [result for result, _ in results]


class _Event:
    """A simulated `threading.Event`."""

    def __init__(self, scheduler):
        self._scheduler, self._set, self._waiting = scheduler, False, []

    def is_set(self):
        return self._set

    def set(self):
        self._set = True
        for thread in self._waiting:
            self._scheduler._wake(thread, 0)

    def clear(self):
        self._set = False

    def wait(self, timeout=None):
        if not self._set:
            scheduler, thread = self._scheduler, getcurrent()
            if timeout:
                timeout += min(scheduler.time - scheduler._last_activity, _MAX_TIMEOUT_DELAY)
            self._waiting.append(thread)
            try:
                scheduler._block(timeout)
            finally:
                self._waiting.remove(thread)
        return self._set


class _Lock:
    """A simulated `threading.Lock`."""

    def __init__(self, scheduler):
        self._free = _Event(scheduler)
        self._free.set()

    def __enter__(self):
        while not self._free.wait():
            pass
        self._free.clear()

    def __exit__(self, *details):
        self._free.set()


class _Queue:
    """A simulated `queue.SimpleQueue`."""

    def __init__(self, scheduler):
        self._items, self._filled = deque(), _Event(scheduler)

    def empty(self):
        return not self._items

    def put(self, item):
        self._items.append(item)
        self._filled.set()

    def get(self, timeout=None):
        while not self._items:
            self._filled.clear()
            if not self._filled.wait(timeout) and timeout is not None:
                raise Empty
        return self._items.popleft()
