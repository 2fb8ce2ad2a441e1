"""Tests of the Kubernetes client: reading kubeconfigs, TLS, and resuming an expired watch."""

import json
import ssl
import subprocess
from contextlib import closing, suppress

import pytest

from readyup.providers.kubernetes.client.api import Api
from readyup.providers.kubernetes.client.credentials import Credentials
from readyup.providers.kubernetes.client.kubeconfig import Access, find_access
from readyup.providers.kubernetes.client.watch import Watch
from readyup.supervisor.errors import ConfigError
from support import wait_for


def test_the_first_kubeconfig_that_defines_a_name_wins(tmp_path):
    def write(name, server, **more):
        clusters = [{"name": "c", "cluster": {"server": server, "certificate-authority": "ca"}}]
        (path := tmp_path / name / "config").parent.mkdir()
        path.write_text(json.dumps({"clusters": clusters, **more}))
        return path

    context = {"name": "prod", "context": {"cluster": "c", "namespace": "agents"}}
    first = write("a", "https://first/", **{"current-context": "prod"})
    second = write("b", "https://second", contexts=[context], **{"current-context": "other"})

    access = find_access(None, None, {"KUBECONFIG": f"{first}:{tmp_path}/absent:{second}"})

    assert (access.server, access.namespace) == ("https://first", "agents")
    assert access.cluster["certificate-authority"] == str(tmp_path / "a/ca")


@pytest.mark.parametrize("text", ["token: [sesame", "- sesame", "users: sesame", "users: [sesame]"])
def test_a_damaged_kubeconfig_is_named_and_not_quoted(tmp_path, text):
    (path := tmp_path / "config").write_text(text)

    with pytest.raises(ConfigError, match="config is not a kubeconfig") as caught:
        find_access(str(path), None, {})

    assert "sesame" not in str(caught.value)


def test_an_intermediate_authority_is_trusted_without_its_root(openssl, tmp_path):
    def issue(name, issuer=None):
        words = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256"
        words += (
            f" -subj /CN={name} -addext subjectAltName=DNS:{name} -keyout {name}.key -out {name}"
        )
        words += f" -CA {issuer} -CAkey {issuer}.key" if issuer else ""
        subprocess.run(words.split(), cwd=tmp_path, check=True, capture_output=True, timeout=60)

    def handshake(authority):
        access = Access("test", {"certificate-authority": str(tmp_path / authority)}, {})
        up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
        client = Credentials(access).current().tls.wrap_bio(down, up, server_hostname="api")
        for side in (client, server.wrap_bio(up, down, server_side=True)):
            with suppress(ssl.SSLWantReadError):
                side.do_handshake()
        client.do_handshake()
        return client.getpeercert()["subjectAltName"]

    for pair in [("root",), ("ours", "root"), ("sibling", "root"), ("api", "ours")]:
        issue(*pair)
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(tmp_path / "api", tmp_path / "api.key")

    assert handshake("ours") == (("DNS", "api"),)
    with pytest.raises(ssl.SSLCertVerificationError):
        handshake("sibling")


def test_a_watch_lists_again_when_its_resource_version_has_expired(namespace):
    def listed(items):
        listings.append({item["metadata"]["name"] for item in items})

    def event(name):
        about = {"kind": "Pod", "name": "web", "namespace": namespace.name}
        return namespace.api.create("events", name, involvedObject=about)["metadata"]

    listings, changes = [], []
    api = Api(find_access(str(namespace.kubeconfig), None), namespace.name)
    # Only Events are watched directly in etcd, whose history the test can compact.
    watch = Watch(api, "Event", {}, listed, lambda item, gone: changes.append(item))
    with closing(api), closing(watch):
        watch.start()
        with namespace.proxy.refusing_connections():
            wait_for(lambda: watch.outage)
            event("meanwhile")
            namespace.cluster.compact_history(event("last")["resourceVersion"])
        wait_for(lambda: "meanwhile" in listings[-1])
        event("later")
        wait_for(lambda: changes)

    assert [item["metadata"]["name"] for item in changes] == ["later"]
