"""Follows the tutorial, and the guides that need a host, and checks the output that they show."""

from contextlib import closing

import pytest

from support import isolated
from support.authority import Pebble
from support.domains import remove_shared_parts
from support.manual import Reader, page
from support.secret_tools import OnePassword

pytestmark = pytest.mark.usefixtures("curl", "proxy_image")


@pytest.fixture
def reader(project, first, second):
    reader = Reader(project)
    reader.substitutes |= {"10.0.0.5": first.address, "10.0.0.6": second.address}
    return reader


def test_the_tutorial(reader, project, ssh_binary):
    on_this_machine, on_a_host = page("tutorial.md").split("## 5. Put it on a host")
    # ssh does not find its files through $HOME.
    files = '-F none -i ~/.ssh/id_ed25519 -o UserKnownHostsFile="$HOME/.ssh/known_hosts"'
    reader.prelude = f'ssh() {{ command ssh {files} "$@"; }}; '

    with project.outside_the_rig():
        reader.follow(on_this_machine)
    reader.follow(on_a_host)

    project.assert_nothing_left()
    assert isolated.containers(project) == []


@pytest.mark.long
def test_staging_and_production(reader, project, second, tmp_path):
    vault = OnePassword(tmp_path / "op")
    for target in ("staging", "production"):
        vault.store(f"{target}/{project.name}/api-key", f"key-of-{target}")
    reader.prelude = f'PATH="{tmp_path}/op:$PATH"; '
    reader.write_files(page("tutorial.md"))

    reader.follow(page("guides/staging-and-production.md"))

    variables = [it.attrs["Config"]["Env"] for it in project.containers("web", host=second)]
    assert sum("API_KEY=key-of-production" in it for it in variables) == 3


@pytest.mark.long
def test_https(reader, project, first, pebble_programs, tmp_path, request):
    request.addfinalizer(lambda: remove_shared_parts(first))
    with closing(Pebble(pebble_programs, project.rig, tmp_path)) as pebble:
        domain, email = f"{project.name}.example.com", "email: ops@example.com"
        pebble.point(domain, first)
        assert f"acme: {{{email}}}" in page("guides/https.md"), "or Pebble would not be used"
        reader.substitutes[email] = f"{email}, directory: '{pebble.directory}', ca: {pebble.ca}"
        (tmp_path / "root.pem").write_text(pebble.root)
        options = f"--cacert {tmp_path}/root.pem --connect-to {domain}::{first.address}:"
        reader.prelude = f'curl() {{ command curl {options} "$@"; }}; '
        reader.write_files(page("tutorial.md"))

        reader.follow(page("guides/https.md"))

        assert pebble.issued == 1
    project.down("--target", "production")


@pytest.mark.long
def test_ci(reader, project, request):
    request.addfinalizer(lambda: isolated.clean_up(project))
    testing, deploying = page("guides/ci.md").split("## Deploy\n")
    # A new runner has neither file.
    for variable, name in (("SSH_KEY", "id_ed25519"), ("KNOWN_HOSTS", "known_hosts")):
        project.env[variable] = (project.ssh_dir / name).read_text().strip()
    (project.ssh_dir / "known_hosts").unlink()
    (project.ssh_dir / "id_ed25519").unlink()
    reader.write_files(page("tutorial.md"))

    with project.outside_the_rig():
        reader.follow(testing)
    jobs, own_machine = deploying.split("## From your own machine")
    reader.follow(jobs)
    (project.ssh_dir / "id_ed25519").write_bytes(project.rig.key.read_bytes())
    project.env["READYUP_STATE_DIR"] = str(project.home / "own-state")
    reader.follow(own_machine)
