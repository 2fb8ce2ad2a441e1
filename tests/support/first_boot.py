"""Imitates cloud-init on a host of the rig, using an instance's user data."""

import ipaddress
import threading

from support.hosts import OPERATOR

# The rig has no systemd, so this stub logs its arguments. Once the boot script has ended, Docker is
# started if the log shows that the script enabled it.
_SYSTEMCTL = """#!/bin/sh
echo "$*" >>/etc/systemctl.log
[ ! -e /etc/broken-"$3" ] || { echo "Job for $3 failed." >&2; exit 1; }
[ "$*" != "try-restart sshd.service" ] || kill -HUP "$(cat /run/sshd.pid)"
"""
_SUPPORTED_KEYS = {
    "groups",
    "users",
    "ssh_pwauth",
    "ssh_deletekeys",
    "ssh_keys",
    "write_files",
    "runcmd",
}


class Machine:
    """The host behind one mock EC2 instance.

    It boots in the steps `host_key`, `login`, `script` and `docker`. A step that has a gate waits
    for it. While `host_key` waits, sshd already answers, but with a host key that is not the
    instance's.
    """

    def __init__(self, rig, config, gates, broken_units):
        assert config.keys() == _SUPPORTED_KEYS
        self._rig, self._config, self._gates = rig, config, gates
        self.host = rig.add_host(_free_address(rig), boot=False)
        # This flushes the ARP cache. Otherwise the operator's packets would still go to the host
        # that had this address before.
        self.host.reconnect()
        self._broken_units, self._error = broken_units, None
        self._ending = threading.Event()
        self._thread = threading.Thread(target=self._boot, daemon=True)
        self._thread.start()

    def end(self):
        self._ending.set()
        self._thread.join(120)
        if self.host in self._rig.hosts:
            self._rig.remove_host(self.host)
        if self._error:
            raise self._error

    def _boot(self):
        try:
            self.host.power_on()
            if "host_key" in self._gates:
                self.host.new_host_key()
                self.host.start_sshd()
            for step in (self._host_key, self._login, self._script, self._docker):
                gate = self._gates.get(step.__name__[1:])
                while gate and not gate.is_set() and not self._ending.is_set():
                    gate.wait(0.05)
                if self._ending.is_set():
                    return
                step()
        except Exception as error:
            self._error = error

    def _host_key(self):
        if self._config["ssh_deletekeys"]:
            self.host.run("sh", "-c", "rm -f /etc/ssh/ssh_host_*")
        for name, key in self._config["ssh_keys"].items():
            kind, half = name.split("_")
            suffix, mode = (".pub", "644") if half == "public" else ("", "600")
            self._write(f"/etc/ssh/ssh_host_{kind}_key{suffix}", key, mode)
        self.host.configure_sshd(*(f"HostKey /etc/ssh/ssh_host_{k}_key" for k in ("rsa", "ecdsa")))
        self.host.start_sshd()

    def _login(self):
        for user in self._config["users"]:
            self.host.add_user(user["name"], *user["ssh_authorized_keys"], groups=user["groups"])

    def _script(self):
        self._write("/run/stubs/systemctl", _SYSTEMCTL, "755")
        # /usr is this machine's own, so no package manager may ever run for real.
        for name in ("dnf", "yum", "apt-get"):
            self._write(f"/run/stubs/{name}", "#!/bin/sh\nexit 1\n", "755")
        self.host.run("mkdir", "-p", "/etc/systemd/system")
        for unit in self._broken_units:
            self.host.run("touch", f"/etc/broken-{unit}")
        # An RSA key takes seconds to generate, and `ssh-keygen -A` skips a key that exists.
        self._write("/etc/ssh/ssh_host_rsa_key", "unusable", "600")
        for file in self._config["write_files"]:
            assert file["path"].startswith("/etc/"), "other folders are shared with this machine"
            self._write(file["path"], file["content"], file["permissions"])
        for command in self._config["runcmd"]:
            self.host.run("sh", "-c", 'PATH=/run/stubs:$PATH; "$@" || true', "sh", *command)

    def _docker(self):
        if "enable --now docker.service" in self.host.run("cat", "/etc/systemctl.log"):
            self.host.start()

    def _write(self, path, content, mode):
        self.host.run("install", "-D", "-m", mode, "/dev/stdin", path, input=content)


def _free_address(rig):
    """Return the lowest free address, so that a new instance reuses that of a terminated one."""
    taken = {host.address for host in rig.hosts}
    candidates = (str(ipaddress.ip_address(OPERATOR) + 100 + n) for n in range(100))
    return next(address for address in candidates if address not in taken)
