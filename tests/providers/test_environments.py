"""Tests a target's environment and its secret references on every provider."""

import pytest

from support.secret_tools import OnePassword

pytestmark = pytest.mark.parametrize(
    "site",
    ["local", "ssh", *(pytest.param(it, marks=pytest.mark.long) for it in ("ec2", "kubernetes"))],
    indirect=True,
)
FIRST, SECOND = "first $value 'of' \"it\"", "second-value-of-it"


def write(site, environment, top_level=(), **services):
    """Write the file, with these keys in the entry of the site's target."""
    top_level = dict(top_level)
    if hasattr(site, "target"):
        own = {k: it for k, it in site.target.items() if k not in ("name", "protected")}
        site.target = own | environment
    else:
        top_level["x-readyup"] = {"targets": {"local": environment}}
    site.compose(top_level, **services)


def test_an_environment_from_its_first_deploy_to_its_removal(site, tmp_path):
    op = OnePassword(tmp_path / "op")
    site.env |= op.environ
    site.write(".env", "LEVEL=development\nCOMPOSE_PROJECT_NAME=development")
    site.write(".env.prod", "LEVEL=production")
    environment = {"name": site.name, "env_file": ".env.prod", "protected": True}
    environment["variables"] = {"PLAIN": "op://prod/app/plain"}
    variables = {"ORDINARY": "${PLAIN:?}", "LEVEL": "${LEVEL:?}"}
    script = 'echo "it is $ORDINARY in $LEVEL"; exec sleep 600'
    api = site.shell(script, environment=variables, ready={"log": "it is"})
    write(site, environment, {"name": "unused"}, api=api)

    assert "no such item" in site.deploy(code=3).stderr
    site.assert_nothing_left()

    op.store("prod/app/plain", FIRST)
    shown = [site.deploy("--debug", "-v")]
    seen = site.run("exec", "api", "--", "sh", "-c", 'echo "$ORDINARY, $LEVEL"').stdout
    assert seen == f"{FIRST}, production\n"
    op.store("prod/app/plain", SECOND)
    shown += [plan := site.run("plan"), site.deploy()]
    assert "environment.ORDINARY: changed" in plan.stdout
    assert len(op.take_calls()) == 4

    # These work from the ledger and from this machine's record, in any folder.
    elsewhere = {"cwd": tmp_path}
    shown += [rollback := site.run("rollback", "-p", site.name, **elsewhere)]
    assert "restores an earlier value of PLAIN" in rollback.stderr
    assert "--images-only" in rollback.stderr
    shown += [logs := site.run("logs"), site.run("status")]
    assert "it is *** in production" in logs.stdout
    for result in shown:
        assert "$value" not in result.output
        assert SECOND not in result.output
    for record in site.state_dir.glob("remote/*/*/target.json"):
        assert "value" not in record.read_text()

    assert "is protected" in site.down("-p", site.name, code=2, **elsewhere).stderr
    assert site.containers()
    site.down("--yes")
    site.assert_nothing_left()
    assert op.take_calls() == []


def test_a_new_name_does_not_start_the_project_a_second_time(site):
    volumes = {"volumes": {"data": {}}}
    db = site.agent("tcp=80", ready={"tcp": 80}, volumes=["data:/data"])
    write(site, {}, volumes, db=db)
    site.deploy()
    # As on another operator's machine, which has no record.
    other = {"READYUP_STATE_DIR": str(site.state_dir.with_name("other"))}

    write(site, {"name": f"{site.name}-prod"}, volumes, db=db)

    assert f"give the target `name: {site.name}`" in site.deploy(code=2, env=other).stderr
    write(site, {"name": site.name}, volumes, db=db)
    assert "othing to change" in site.deploy().output
    site.down("--volumes")
