"""The nightly `pg_dump` of docs/reference/schedules.md, against a real Postgres."""

import re
from pathlib import Path

import pytest

from support.daemon import Daemon
from support.standins import PREFIX, set_up

PAGE = Path(__file__).parents[3] / "docs/reference/schedules.md"


@pytest.mark.long
def test_the_documented_backup_can_be_restored_and_a_failed_one_keeps_it(project):
    set_up("make-program-standins", "postgres")
    example = re.search(r"```yaml\n(.*?)```", PAGE.read_text(), re.DOTALL)[1]
    example = example.replace("postgres:17", f"{PREFIX}/postgres")
    project.write(".env", "DB_PASSWORD=only-for-tests\n")
    project.write("compose.yaml", example)
    project.deploy()
    assert project.containers("backup") == []

    def psql(statement):
        code, output = project.container("db").exec_run(["psql", "-U", "shop", "-tAc", statement])
        assert code == 0, output
        return output.decode().strip()

    psql("create table notes as select 'keep me' as text")
    often = example.replace('"0 3 * * *"', '"*/3 * * * * *"')
    project.write("compose.yaml", often)
    project.deploy()
    daemon = Daemon(project)
    daemon.wait_for_events("run", state="succeeded")

    project.write(
        "compose.yaml", often.replace("PGPASSWORD: ${DB_PASSWORD}", "PGPASSWORD: stale-one")
    )
    project.deploy()
    [failure, *_] = daemon.wait_for_events("run_failed")
    assert "password authentication failed" in failure["cause"]
    daemon.stop()

    psql("drop table notes")
    project.engine.containers.run(
        f"{PREFIX}/postgres",
        ["sh", "-c", 'pg_restore -h db -U shop -d shop "$(ls /backups/*.dump | tail -n 1)"'],
        environment={"PGPASSWORD": "only-for-tests"},
        network=f"{project.name}_default",
        volumes=[f"{project.name}_backups:/backups:ro"],
        remove=True,
    )
    assert psql("select text from notes") == "keep me"
