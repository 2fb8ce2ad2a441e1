"""Helpers that wait for the tasks of a deployed project."""

from support.waiting import wait_for


def wait_for_state(task, state, **fields):
    """Wait until the task has this state and these fields, and return its record."""
    __tracebackhide__ = True

    def matching_record():
        seen.append(task.info())
        return all(seen[-1][k] == v for k, v in (fields | {"state": state}).items()) and seen[-1]

    seen = []
    try:
        return wait_for(matching_record, 60)
    except AssertionError:
        raise AssertionError(f"Wanted {state} {fields}, and last saw {seen[-1]}") from None


def wait_for_worker(project, task):
    """Return the container that runs the task, once its handler has begun."""
    name = wait_for_state(task, "running").replica
    container = next(c for c in project.containers() if c.labels["readyup.replica"] == name)
    wait_for(lambda: f"began {task.id}" in container.logs().decode(), what="the handler to begin")
    return container
