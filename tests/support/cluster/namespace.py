"""One test's part of the cluster: a namespace, and a user account that works in it."""

import base64
import json
import secrets
import socket
from contextlib import ExitStack, closing
from functools import partial
from typing import NamedTuple

from support.cluster.port_proxy import PortProxy
from support.cluster.simulated import SimulatedNode, running
from support.ports import free_port
from support.waiting import wait_for


class Call(NamedTuple):
    """One request from the API server's audit log."""

    verb: str
    resource: str
    """Such as `pods` or `pods/log`; empty for a path such as /version."""
    uri: str


class Namespace:
    """A new namespace, with a kubeconfig for the commands under test.

    The kubeconfig has its own service account and goes through its own `proxy`, so `calls` and
    `proxy` cover only the programs that use it. The test's `api` and `kubectl` bypass both.
    """

    def __init__(self, cluster):
        self.cluster = cluster
        self.name = f"test-{secrets.token_hex(4)}"
        self.api = cluster.api.within(self.name)
        self.kubeconfig = cluster.dir / f"{self.name}.kubeconfig"
        """Its context `test` has this namespace as the default."""
        self.env = {"KUBECONFIG": str(self.kubeconfig)}
        self._stack = ExitStack()
        self._audit_start = cluster.audit_log.stat().st_size
        cluster.api.create("namespaces", self.name)
        listener = socket.create_server(("127.0.0.1", free_port()))
        self.proxy = PortProxy(listener, partial(socket.create_connection, cluster.api_address))
        self._log_in("operators")
        wait_for(lambda: self.api.get("serviceaccounts/default"), 60, "the default account")
        wait_for(lambda: self.api.get("configmaps/kube-root-ca.crt"), 60, "the pods' CA bundle")

    def restrict(self, rules):
        """Limit the kubeconfig to the permissions of a Role with these rules."""
        self.api.create("roles", "operator", rules=rules)
        account = {"kind": "ServiceAccount", "namespace": "restricted", "name": self.name}
        role = {"kind": "Role", "name": "operator"}
        self.api.create("rolebindings", "operator", subjects=[account], roleRef=role)
        self._log_in("restricted")
        verb, resource = rules[0]["verbs"][0], rules[0]["resources"][0]
        user = f"--as=system:serviceaccount:restricted:{self.name}"
        can_i = ("auth", "can-i", verb, resource, user)
        wait_for(lambda: self.kubectl(*can_i, check=False) == "yes\n", 60, "the role")

    def calls(self):
        """Return every request made with the kubeconfig so far, from the API server's audit log."""
        with self.cluster.audit_log.open("rb") as log:
            log.seek(self._audit_start)
            events = [json.loads(line) for line in log if line.endswith(b"\n")]
        return [_call(it) for it in events if it["user"]["username"].endswith(f":{self.name}")]

    def kubectl(self, *args, **options):
        return self.cluster.kubectl(f"--namespace={self.name}", *args, **options)

    def simulate(self, status_for=running):
        """Send this namespace's new pods to a node that runs nothing. See `SimulatedNode`."""
        return self._stack.enter_context(closing(SimulatedNode(self, status_for)))

    def close(self):
        self.proxy.close()
        self.cluster.api.delete(f"namespaces/{self.name}")
        self._stack.close()
        # The namespace controller would wait five seconds, and then for each pod's grace period.
        self.api.delete("pods", gracePeriodSeconds=0)
        self.api.close()

    def _log_in(self, group):
        with closing(self.api.within(group)) as accounts:
            accounts.create("serviceaccounts", self.name)
            path, spec = f"serviceaccounts/{self.name}/token", {"expirationSeconds": 86400}
            self.token = accounts.create(path, spec=spec)["status"]["token"]
        write_kubeconfig(self.kubeconfig, self.cluster, self.proxy.address, self.token, self.name)


def write_kubeconfig(path, cluster, address, token, namespace):
    server = {
        "server": "https://{}:{}".format(*address),
        "certificate-authority-data": base64.b64encode(cluster.authority.read_bytes()).decode(),
    }
    context = {"cluster": "test", "user": "operator", "namespace": namespace}
    document = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "contexts": [{"name": "test", "context": context}],
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "operator", "user": {"token": token}}],
    }
    path.write_text(json.dumps(document))


def _call(event):
    subject = event.get("objectRef", {})
    resource = "/".join(subject[key] for key in ("resource", "subresource") if key in subject)
    return Call(event["verb"], resource, event["requestURI"])
