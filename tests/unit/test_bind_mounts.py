"""Which changes to a bind mount's files count, and that the scan is bounded."""

import os
import time

import pytest

from readyup.providers.docker.bind_mounts import scan_mounts
from readyup.supervisor.model.owner import Owner
from readyup.supervisor.model.request import ResolvedRequest
from readyup.supervisor.planner.deploy.mounted_files import unused_changes
from readyup.supervisor.util import file_scan
from support.plans import replica, service, spec


def mounting(name, source, *, read_only=True, settings=None):
    mount = {"type": "bind", "source": str(source), "target": "/app", "read_only": read_only}
    return service(name, "v1", settings or {}, volumes=[mount])


def scan(*services, warn=pytest.fail):
    names = frozenset(it.name for it in services)
    return scan_mounts(ResolvedRequest(spec(*services), names, "", owner=Owner()), {}, warn)


def write(path, text="text"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.mark.parametrize(
    ("name", "counts_read_only", "counts_writable"),
    [
        ("main.py", True, True),
        ("sql/002.sql", True, True),
        ("prompts/system.md", True, False),
        ("data/app.db", True, False),
        ("compose.yaml", False, False),
        (".git/index", False, False),
        ("__pycache__/main.cpython-311.pyc", False, False),
        ("node_modules/x/index.js", False, False),
    ],
)
def test_where_a_container_writes_only_code_counts(
    tmp_path, name, counts_read_only, counts_writable
):
    for read_only, counts in ((True, counts_read_only), (False, counts_writable)):
        api = mounting("api", tmp_path, read_only=read_only)
        [before] = scan(api)
        write(tmp_path / name, str(read_only))

        assert (scan(api)[0].content != before.content) == counts


def test_what_another_service_writes_is_no_change_to_a_read_only_mount(tmp_path):
    services = mounting("web", tmp_path), mounting("api", tmp_path / "uploads", read_only=False)
    before = [it.content for it in scan(*services)]

    write(tmp_path / "uploads/photo.png")

    assert [it.content for it in scan(*services)] == before


def test_only_names_content_and_the_executable_bit_count(tmp_path):
    api, path = mounting("api", tmp_path), tmp_path / "run.sh"
    write(path, "one")
    contents = [scan(api)[0].content]
    os.utime(path, (0, 0))
    assert scan(api)[0].content == contents[0]

    for change in (
        lambda: (write(path, "two"), os.utime(path, (0, 0))),
        lambda: path.chmod(0o755),
        lambda: path.rename(tmp_path / "other.sh"),
        lambda: (tmp_path / "other.sh").unlink(),
    ):
        change()
        contents.append(scan(api)[0].content)
    assert len(set(contents)) == 5


def test_pipes_loops_and_odd_names_do_not_stop_the_scan(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "dangling").symlink_to("absent")
    [before] = scan(mounting("api", tmp_path))
    write(tmp_path / "new\nline é")

    assert scan(mounting("api", tmp_path))[0].content != before.content
    assert len(scan(mounting("a", tmp_path / "pipe"), mounting("b", tmp_path / "absent"))) == 2


def test_the_machines_own_folders_and_a_service_that_opts_out_are_not_scanned(tmp_path):
    system = [mounting(f"s{n}", it) for n, it in enumerate(["/", "/proc", "/var/run/docker.sock"])]

    assert scan(*system, mounting("api", tmp_path, settings={"check_mounts": False})) == []


def test_a_huge_folder_is_left_out_with_a_warning_and_the_rest_still_counts(tmp_path, monkeypatch):
    monkeypatch.setattr(file_scan, "MAX_ENTRIES", 20)
    for number in range(30):
        write(tmp_path / f"dataset/{number}")
    api, warnings = mounting("api", tmp_path), []
    [before] = scan(api, warn=warnings.append)
    write(tmp_path / "dataset/0", "changed")
    [same] = scan(api, warn=warnings.append)
    write(tmp_path / "src/main.py")
    [after] = scan(api, warn=warnings.append)

    assert before.content == same.content != after.content
    assert "does not notice every change to what api mounts" in warnings[0]


def test_older_files_from_another_folder_are_a_change_to_a_running_service(tmp_path):
    for release in ("r1", "r2"):
        write(tmp_path / release / "main.py", release)
    link = tmp_path / "current"
    link.symlink_to("r1")
    api = mounting("api", link)
    records = {it.key: it.record for it in scan(api)}
    started_last = [replica("id", api, started=time.monotonic() + 60)]
    write(tmp_path / "r1/main.py", "seen at its start")
    assert unused_changes(scan(api), records, started_last) == []

    link.unlink()
    link.symlink_to("r2")

    assert [it.service for it in unused_changes(scan(api), records, started_last)] == ["api"]


def test_a_databases_folder_is_left_out_and_volumes_from_counts(tmp_path):
    write(tmp_path / "pg/PG_VERSION")
    db = mounting("db", tmp_path / "pg", read_only=False)
    services = db, mounting("src", tmp_path), service("job", "v1", volumes_from=["src"])
    before = {it.service: it.content for it in scan(*services)}

    write(tmp_path / "pg/postgresql.auto.conf")
    assert {it.service: it.content for it in scan(*services)} == before

    write(tmp_path / "002.sql")
    assert [it.service for it in scan(*services) if it.content != before[it.service]] == [
        "src",
        "job",
    ]
