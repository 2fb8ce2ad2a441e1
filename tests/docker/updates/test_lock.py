"""Tests the lock that lets only one command change a project at a time."""

from support import NEVER
from support.versions import server, started, versions


def test_the_lock_names_its_holder_and_is_released_when_the_holder_dies(project):
    project.compose(api=server(project, 1, "gate=go", "http=8000"))
    first = project.start("deploy", "--timeout", NEVER)
    started(project, "api", 1)
    holder = f"readyup deploy (pid {first.process.pid},"

    assert holder in project.deploy(code=3).stderr
    assert holder in project.down(code=3).stderr
    assert holder in project.run("status", code=1).stdout

    second = project.start("deploy", "--lock-wait", NEVER)
    second.wait_for_line("Waiting for the lock")
    first.kill()
    project.open_gate("go")

    second.wait().expect(0)
    assert versions(project) == [("api", "1", "running")]
