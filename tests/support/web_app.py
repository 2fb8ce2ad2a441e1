"""A project whose service `api` runs `web_program.py` behind a proxy, locally or on test hosts."""

import shutil
from pathlib import Path

from support.ports import free_port
from support.traffic import Clients, Endpoint, call_here
from support.versions import version_of

# It fails unless every answer is good and comes from its own version.
_SMOKE_TEST = """
import json, os, sys, urllib.error, urllib.request
seen = set()
for _ in range(6):
    try:
        response = urllib.request.urlopen("http://api:8000/", timeout=30)
    except urllib.error.HTTPError as error:
        response = error
    seen.add((json.load(response)["version"], response.status))
print("versions and statuses:", sorted(seen))
sys.exit(seen != {(int(os.environ["VERSION"]), 200)})
"""


class WebApp:
    """Writes versions of the project, and knows where it is published."""

    def __init__(self, project, rig=None):
        self.project, self.port, self._rig = project, free_port(), rig
        self._bind = "" if rig else "127.0.0.1:"
        self.call = rig.call if rig else call_here
        shutil.copy(Path(__file__).with_name("web_program.py"), project.dir / "agent")

    @property
    def endpoints(self):
        addresses = [host.address for host in self._rig.hosts] if self._rig else ["127.0.0.1"]
        return [Endpoint(address, self.port, self.call) for address in addresses]

    @property
    def endpoint(self):
        return self.endpoints[0]

    def clients(self):
        return Clients(*self.endpoints)

    def api(self, version, *, status=200, before="", **keys):
        """The service. `before` is a shell command that runs before the server starts."""
        keys = {
            "ports": [f"{self._bind}{self.port}:8000"],
            "proxy": True,
            "replicas": 2,
            "ready": {"http": {"port": 8000, "path": "/ready"}},
            "environment": {"VERSION": str(version), "STATUS": str(status)},
            "volumes": ["./agent:/agent:ro"],
            **keys,
        }
        given = {key: value for key, value in keys.items() if value is not None}
        return self.project.shell(f"{before}\nexec python3 /agent/web_program.py", **given)

    def smoke_test(self, version):
        environment = {"VERSION": str(version)}
        return self.project.python(
            _SMOKE_TEST, environment=environment, depends_on=["api"], verify=True
        )

    def write(self, version, *, verify=False, others=None, **keys):
        smoke = {"smoke": self.smoke_test(version)} if verify else {}
        self.project.compose(api=self.api(version, **keys), **smoke, **(others or {}))

    def deploy(self, version, *, code=0, **keys):
        __tracebackhide__ = True
        self.write(version, **keys)
        return self.project.deploy(code=code)

    def proxies(self):
        found = self.project.containers()
        return [it for it in found if it.labels["readyup.service"].startswith("readyup-proxy")]

    def proxy_runs(self):
        """Return a value that changes when a proxy is replaced or restarted."""
        return {(it.id, it.attrs["State"]["StartedAt"]) for it in self.proxies()}

    def running(self, version=None):
        """Return the running replicas, by the host name that they give in their answers."""
        return {
            it.attrs["Config"]["Hostname"]: it
            for it in self.project.containers("api")
            if it.status == "running" and version in (None, int(version_of(it)))
        }
