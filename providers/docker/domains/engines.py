"""Finds the engines behind a runtime, and works on several of them at once."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Protocol, TypeVar, runtime_checkable

from readyup.providers.docker.containers import DockerContainers
from readyup.supervisor.errors import ConfigError, ReadyupError
from readyup.supervisor.util import clock

T = TypeVar("T")
R = TypeVar("R")

_MAX_PARALLEL = 8


@runtime_checkable
class HasEngines(Protocol):
    """A runtime whose containers are on Docker engines."""

    def engines(self) -> Mapping[str, DockerContainers]:
        """Return the engine of each host that answers, by the host's name."""


def engines_of(runtime: object) -> Mapping[str, DockerContainers]:
    if not isinstance(runtime, HasEngines):
        raise ConfigError("This target's provider cannot serve `domains`; remove that key.")
    return runtime.engines()


def for_each(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Do the work for every item, even if it fails for one, and then raise the first error."""

    def result_or_error(item: T) -> R | ReadyupError:
        try:
            return work(item)
        except ReadyupError as error:
            return error

    results = []
    for result in clock.parallel("domains", result_or_error, items, _MAX_PARALLEL):
        if isinstance(result, ReadyupError):
            raise result
        results.append(result)
    return results
