"""Real hosts for tests: each has its own sshd, dockerd, addresses, /etc, /home and processes.

They are attached to one bridge in a network namespace, "the operator's network", which has no route
to anywhere else. So this machine gets no new interface, address or firewall rule, and any number of
rigs can use the same addresses at once. A host can see neither this machine's temporary folder,
which holds the test projects, nor this repository.

with closing(Rig(engine)) as rig:
    host = rig.add_host()
    project = RemoteProject(folder, engine, rig)
    project.deploy("--host", host.login)
"""

import json
import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import docker.errors

from support.private_engine import PrivateEngine, _call_in, _start_holder, _stop_holder
from support.project import Project
from support.standins import ROOT
from support.waiting import wait_for

USER = "deploy"
OPERATOR = "10.77.0.1"
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

# The host's first process. Like a private engine's, it lives until its input closes.
# On a machine with no sshd, it adds the one that scripts/install-tools has unpacked.
_INIT = """set -e
disk=$1 name=$2 temporary=$3 repository=$4
hostname "$name"
mount -t tmpfs -o mode=755 tmpfs /run
mkdir /run/sshd
mount -t overlay overlay -o "lowerdir=/etc,upperdir=$disk/etc,workdir=$disk/etc.work" /etc
mount --bind "$disk/ssh" /etc/ssh
if [ ! -x /usr/sbin/sshd ]; then
    for folder in usr/sbin usr/lib/openssh; do
        (cd "$repository/.tools/openssh" &&
            mount -t overlay overlay -o "lowerdir=$folder:/$folder" "/$folder")
    done
fi
mount -t tmpfs tmpfs "$repository"
mount --bind "$disk/home" /home
mount --bind "$disk" "$disk/tmp/${disk##*/}"
mount --rbind "$disk/tmp" "$temporary"
getent group docker >/dev/null || groupadd docker
getent passwd sshd >/dev/null || useradd --system --home-dir /run/sshd sshd
echo up
cat <&0 & wait $!
"""
# sshd takes the first value that it reads for a key, so a test's settings go before these.
_SSHD_DEFAULTS = [
    "Port 22",
    "Port 2222",
    "PidFile /run/sshd.pid",
    "UsePAM no",
    "PasswordAuthentication no",
    "KbdInteractiveAuthentication no",
    "PermitRootLogin no",
    "HostKey /etc/ssh/ssh_host_ed25519_key",
]


def new_key(path, kind="ed25519", passphrase=""):
    """Write a key pair, and return the public half as `TYPE BASE64`."""
    Path(path).unlink(missing_ok=True)
    _run("ssh-keygen", "-q", "-t", kind, "-N", passphrase, "-C", "", "-f", path)
    return public_key(path)


def public_key(path):
    return " ".join(Path(f"{path}.pub").read_text().split()[:2])


class Rig:
    """A set of SSH test hosts, and the private network that connects them to the operator."""

    def __init__(self, source):
        self._source = source
        self.hosts = []
        self.dir = Path(tempfile.mkdtemp(prefix="readyup-rig-"))
        self.key = self.dir / "id_ed25519"
        """The private key that a host's user accepts at first."""
        new_key(self.key)
        self._network = _start_holder("unshare", "--net", "sh", "-c", "echo up && cat")
        self.enter_network = ["nsenter", f"--net=/proc/{self._network.pid}/ns/net"]
        """A prefix that runs a command in the operator's network."""
        self._hosts_created = 0
        _ip(
            self,
            "link set lo up",
            "link add lan type bridge",
            # A bridge would otherwise change its address as hosts come and go.
            "link set lan address 02:00:00:77:00:01 up",
            f"address add {OPERATOR}/16 dev lan",
            "address add 192.0.2.1/24 dev lan",
        )

    def add_host(self, address=None, *, boot=True):
        """Add a host. With `boot=False` it is off, and has no user and no host key yet."""
        self._hosts_created += 1
        host = Host(self, self._source, self._hosts_created, address)
        self.hosts.append(host)
        if boot:
            host.power_on()
            host.add_user(USER, public_key(self.key))
            host.new_host_key()
            host.boot()
        return host

    def remove_host(self, host):
        self.hosts.remove(host)
        host.close()

    def call(self, function, *args):
        """Call a function in the operator's network. Its sockets and threads stay there."""
        return _call_in(self._network, function, args)

    def close(self):
        with ExitStack() as stack:
            stack.callback(shutil.rmtree, self.dir)
            stack.callback(_stop_holder, self._network)
            for host in list(self.hosts):
                stack.callback(self.remove_host, host)


class Host(PrivateEngine):
    """One SSH test host with its own Docker engine.

    It boots in stages: `power_on`, then `start_sshd` and `start` (Docker) in either order. `client`
    reaches its engine through a unix socket, so it also works while the host is disconnected.
    """

    def __init__(self, rig, source, number, address):
        super().__init__(source)
        self._rig, self._port, self._sshd = rig, f"host{number}", None
        self.name = f"host{number}"
        self.address = address or f"10.77.0.{10 + number}"
        self.public_address = f"192.0.2.{10 + number}"
        """A second address, which tests use as the host's public address."""
        self.login = f"{USER}@{self.address}"
        self.home = self.dir / "home" / USER
        """The user's home, as this machine sees it."""
        for folder in ("etc", "etc.work", "ssh", "home", f"tmp/{self.dir.name}"):
            (self.dir / folder).mkdir(parents=True)
        (self.dir / "tmp").chmod(0o1777)
        self.configure_sshd()
        _ip(
            rig,
            f"link add {self._port} type veth peer name eth0 netns {self._network.pid}",
            f"link set {self._port} master lan up",
        )
        _ip(
            self,
            f"address add {self.address}/16 dev eth0",
            f"address add {self.public_address}/24 dev eth0",
            "link set eth0 up",
        )

    # Power and network

    @property
    def is_on(self):
        return self._machine is not None

    def power_on(self):
        """Start the host without sshd or Docker. After this, `run` works."""
        if not self.is_on:
            isolate = ["--mount", "--pid", "--uts", "--fork", "--kill-child", "--mount-proc"]
            init = ["bash", "-c", _INIT, "init", self.dir, self.name, self.dir.parent, ROOT]
            self._machine = _start_holder(*self.enter_network, "unshare", *isolate, *init)

    def start(self):
        self.power_on()
        super().start()

    def boot(self):
        self.start()
        self.start_sshd()

    def power_off(self):
        """Kill everything and keep the disk. Peers see connections close, unless disconnected."""
        self.kill()
        # A dead container's interface stays while its sockets resend. After a boot it has a new
        # container's address, and would reset that container's connections.
        links = json.loads(_run(*self.enter_network, "ip", "-json", "link", "show"))
        for name in (it["ifname"] for it in links if it["ifname"].startswith("veth")):
            # It may have gone by itself.
            subprocess.run([*self.enter_network, "ip", "link", "delete", name], check=False)

    def kill(self):
        super().kill()
        if self._sshd is not None:
            self._sshd.wait(60)
            self._sshd = None

    def disconnect(self):
        """Drop all packets in both directions, without closing any connection."""
        _ip(self._rig, f"link set {self._port} nomaster")

    def reconnect(self):
        _ip(self._rig, f"link set {self._port} master lan", "neighbour flush dev lan")
        _ip(self, "neighbour flush dev eth0")

    @property
    def bytes_received(self):
        link = _run(*self.enter_network, "ip", "-json", "-statistics", "link", "show", "eth0")
        return json.loads(link)[0]["stats64"]["rx"]["bytes"]

    # Commands on the host

    def run(self, *args, input=None):
        """Run a program as root on the host, and return its output."""
        return _run(*self._inside(*args), input=input)

    def add_user(self, name, *public_keys, groups="docker"):
        # Without PAM, sshd treats the default password "!" as a locked account.
        options = ["--no-log-init", "--create-home", "--shell=/bin/sh", "--password=*"]
        self.run("useradd", *options, f"--groups={groups}", name)
        self.authorize(*public_keys, user=name)

    def authorize(self, *public_keys, user=USER):
        """Replace the user's authorized keys."""
        script = (
            "umask 77; mkdir -p $1/.ssh && cat >$1/.ssh/authorized_keys && chown -R $2: $1/.ssh"
        )
        keys = "".join(f"{key}\n" for key in public_keys)
        self.run("sh", "-c", script, "sh", f"/home/{user}", user, input=keys)

    # sshd

    @property
    def host_key(self):
        return public_key(self.dir / "ssh/ssh_host_ed25519_key")

    def new_host_key(self):
        new_key(self.dir / "ssh/ssh_host_ed25519_key")
        self._restart_sshd()

    def configure_sshd(self, *settings):
        """Put lines such as `MaxSessions 2` before the defaults, in place of earlier ones."""
        path, text = self.dir / "ssh/sshd_config", "\n".join([*settings, *_SSHD_DEFAULTS, ""])
        if not path.exists() or path.read_text() != text:
            path.write_text(text)
            self._restart_sshd()

    def start_sshd(self):
        if self._sshd is not None:
            return
        self.run("rm", "-f", "/run/sshd.pid")
        with (self.dir / "sshd.log").open("ab") as log:
            command = self._inside("/usr/sbin/sshd", "-D", "-e")
            self._sshd = subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=log)
        wait_for(self._listens, 30, "sshd")

    def stop_sshd(self):
        """Refuse new connections. Open connections keep working."""
        self.run("sh", "-c", "kill $(cat /run/sshd.pid)")
        self._sshd.wait(30)
        self._sshd = None

    def _restart_sshd(self):
        if self._sshd is not None:
            self.stop_sshd()
            self.start_sshd()

    def _listens(self):
        assert self._sshd.poll() is None, (self.dir / "sshd.log").read_text()[-4000:]
        # sshd writes the file once it has bound its ports.
        return self.run("sh", "-c", "cat /run/sshd.pid 2>/dev/null || true")

    def _inside(self, *args):
        uts = f"--uts=/proc/{self._machine.pid}/ns/uts"
        return super()._inside(uts, "env", "-i", f"PATH={_PATH}", *args)

    def _dockerd_args(self):
        return [*super()._dockerd_args(), "--host=unix:///var/run/docker.sock"]


class RemoteProject(Project):
    """A project whose commands run in the operator's network, with their own home folder.

    The home holds the rig's key as the default identity, and its known_hosts lists the hosts that
    were running at the start. `engine` is still this machine's, which supplies the images.
    `containers`, `networks` and `volumes` look at all the rig's hosts.
    """

    def __init__(self, folder, engine, rig):
        super().__init__(folder, engine)
        assert folder.is_relative_to(rig.dir.parent), "hosts would see this folder"
        self.rig = rig
        self.home = folder / "home"
        self.ssh_dir = self.home / ".ssh"
        self.ssh_dir.mkdir(mode=0o700, parents=True)
        for key in (rig.key, f"{rig.key}.pub"):
            shutil.copy(key, self.ssh_dir)
        self.trust(*self._live_hosts())
        docker_config = os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker"
        self.env |= {"HOME": str(self.home), "DOCKER_CONFIG": str(docker_config)}
        for name in ("SSH_AUTH_SOCK", "XDG_STATE_HOME"):
            self.env.pop(name, None)
        self._launcher = rig.enter_network
        self.target = None
        """If set, `compose` writes it as the target `remote`, and commands use that target."""

    def compose(self, top_level=None, /, **services):
        top_level = dict(top_level or {})
        if self.target is not None:
            ours = top_level.get("x-readyup", {})
            top_level["x-readyup"] = {**ours, "targets": {"remote": self.target}}
        return super().compose(top_level, **services)

    def start(self, command, *args, local=False, **options):
        target_chosen = local or self.target is None or {"--host", "--target"} & set(args)
        return super().start(
            command, *([] if target_chosen else ["--target", "remote"]), *args, **options
        )

    @contextmanager
    def outside_the_rig(self):
        """Run the block's commands in this machine's network, where local containers answer."""
        self._launcher = []
        yield
        self._launcher = self.rig.enter_network

    def trust(self, *hosts):
        """Make known_hosts list exactly these hosts, under both addresses and ports."""
        lines = [
            f"{address},[{address}]:2222 {host.host_key}\n"
            for host in hosts
            for address in (host.address, host.public_address)
        ]
        (self.ssh_dir / "known_hosts").write_text("".join(lines))

    def containers(self, service=None, *, host=None):
        """Return the containers on all hosts or on one. Each has the extra attribute `host`."""
        labels = [self._label] + ([f"readyup.service={service}"] if service else [])
        found = []
        for place in [host] if host else self._live_hosts():
            options = {"all": True, "filters": {"label": labels}, "ignore_removed": True}
            for container in place.client.containers.list(**options):
                container.host = place
                found.append(container)
        return sorted(found, key=lambda container: container.name)

    def daemons(self, host=None):
        """Return the installed daemon's containers, on all hosts or on one."""
        options = {"all": True, "filters": {"label": f"readyup.daemon={self.name}"}}
        places = [host] if host else self._live_hosts()
        return [
            c for it in places for c in it.client.containers.list(**options, ignore_removed=True)
        ]

    def networks(self):
        ours = {"label": self._label}
        return [n for host in self._live_hosts() for n in host.client.networks.list(filters=ours)]

    def volumes(self):
        ours = {"label": self._label}
        return [v for host in self._live_hosts() for v in host.client.volumes.list(filters=ours)]

    def clean_up(self):
        self._launcher = []
        super().clean_up()
        for container in self.daemons() + self.containers():
            with suppress(docker.errors.APIError):
                container.remove(force=True, v=True)
        for resource in self.networks() + self.volumes():
            with suppress(docker.errors.APIError):
                resource.remove()

    def _live_hosts(self):
        return [host for host in self.rig.hosts if host.is_on and host.client]


def _ip(place, *commands):
    _run(*place.enter_network, "ip", "-batch", "-", input="\n".join(commands) + "\n")


def _run(*args, input=None):
    done = subprocess.run(args, input=input or "", capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, f"{args} failed: {done.stderr}"
    return done.stdout
