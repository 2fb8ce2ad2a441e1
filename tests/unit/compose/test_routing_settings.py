"""Reading `proxy`, `verify` and `canary`, and the proxies that a revision gets for them."""

import pytest

from readyup.supervisor.compose.to_spec import spec_of
from readyup.supervisor.errors import ConfigError
from readyup.supervisor.model.digest import resolve
from readyup.supervisor.model.proxies import listeners_in
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Image
from readyup.supervisor.planner.deploy.changes import differences
from readyup.supervisor.planner.hosts.networking import Node
from readyup.supervisor.planner.proxies.proxy_services import (
    LOCAL_NODES,
    behind_proxies,
    with_proxies,
)
from readyup.supervisor.util.masking import Masker

PORT = "ports: ['8080:8000']"


def placed(folder, nodes=LOCAL_NODES, spec=None):
    spec = spec or Revision.draft(spec_of(folder.read()))
    return with_proxies(behind_proxies(spec, None, nodes), nodes)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ([PORT, "x-readyup: {proxy: sure}"], "must be true, false or a mapping"),
        ([PORT, "x-readyup: {proxy: {drian: 1h}}"], "did you mean 'drain'"),
        ([PORT, 'x-readyup: {proxy: {session_header: "a\\n  bind :1"}}'], "is not a header"),
        ([PORT, "x-readyup: {proxy: {domains: ['a.test }']}}"], "is not a domain"),
        ([PORT, "x-readyup: {proxy: {trusted_proxies: 'fe80::1%a b'}}"], "is not an address"),
        ([PORT, "x-readyup: {proxy: {protocol: tcp, session_header: S}}"], "needs HTTP"),
        ([PORT, "x-readyup: {proxy: {domains: a.test, port: 9}}"], "`port` is not under"),
        (["x-readyup: {proxy: true}"], "a proxy needs a port"),
        (["ports: ['53:53/udp']", "x-readyup: {proxy: true}"], "does not support UDP"),
        (["expose: ['1000-1040']", "x-readyup: {proxy: true}"], "fewer than 32 ports"),
        ([PORT, "network_mode: bridge", "x-readyup: {proxy: true}"], "`network_mode`"),
        ([PORT, "x-readyup: {proxy: true, verify: true}"], "a job serves no requests"),
        ([PORT, "x-readyup: {canary: true}"], "add `proxy` or a `handler`"),
        (
            ["x-readyup: {canary: true, handler: 'a:b', tasks: {ephemeral: true}}"],
            "`tasks.ephemeral`",
        ),
        (["expose: [64998]", "x-readyup: {proxy: true}"], "uses port 64998 itself"),
    ],
)
def test_a_wrong_setting_is_refused_by_name(folder, keys, message):
    with pytest.raises(ConfigError, match=message):
        placed(folder.service(*keys))


def test_no_service_may_wait_for_a_verify_job_or_take_a_proxys_name(folder):
    folder.write("""
        services:
          smoke: {image: a, x-readyup: {verify: true}}
          web: {image: a, depends_on: [smoke]}
    """)
    with pytest.raises(ConfigError, match="job runs last, so web cannot depend on it"):
        placed(folder)
    folder.write("services: {readyup-proxy-api: {image: a}}")
    assert "is reserved for readyup's proxy" in folder.error()


@pytest.mark.parametrize(
    ("keys", "protocols"),
    [
        (["x-readyup: {proxy: true}"], {8000: "tcp", 9000: "tcp"}),
        (["x-readyup: {proxy: true, ready: {http: 9000}}"], {9000: "http", 8000: "tcp"}),
        (["x-readyup: {proxy: true, ready: mcp}"], {8000: "http", 9000: "tcp"}),
        (["x-readyup: {proxy: {protocol: h2}}"], {8000: "h2", 9000: "h2"}),
        (["x-readyup: {proxy: {session_header: S}}"], {8000: "http", 9000: "tcp"}),
        (
            ["healthcheck: {test: 'curl http://localhost:8000/ok'}", "x-readyup: {proxy: true}"],
            {8000: "http", 9000: "tcp"},
        ),
    ],
)
def test_a_ports_protocol_follows_from_the_probes(folder, keys, protocols):
    service = placed(folder.service(PORT, "expose: [9000]", *keys)).services["api"]

    assert list(listeners_in(service.config["labels"]).items()) == list(protocols.items())


def test_the_proxy_takes_the_ports_and_names_and_placing_again_changes_nothing(folder):
    folder.write("""
        services:
          api:
            image: a
            ports: ['8080:8000']
            networks: {default: {aliases: [backend]}}
            x-readyup: {proxy: true}
          smoke: {image: a, links: ['api:other'], x-readyup: {verify: true}}
    """)
    nodes = [Node("one", "10.0.0.1"), Node("two", "10.0.0.2")]

    spec = placed(folder, nodes)

    proxies = [it for name, it in spec.services.items() if name.startswith("readyup-proxy")]
    assert [it.config["networks"]["default"]["aliases"] for it in proxies] == [
        ["api", "backend"]
    ] * 2
    assert all("8080/tcp" in it.host_ports for it in proxies)
    assert {port.get("host_ip") for port in proxies[1].config["ports"][1:]} == {"10.0.0.2"}
    assert not spec.services["api"].host_ports
    links = spec.services["smoke"].config["external_links"]
    assert [it.partition(":")[2] for it in links] == ["api", "backend", "other"]
    assert placed(folder, nodes, spec) == spec


def test_a_plan_names_only_the_keys_that_changed_in_the_file(folder):
    def revision(*keys):
        return resolve(placed(folder.service(*keys)), {"api": Image()})

    def changed(old, new):
        return differences(old, new, new.services["api"], Masker())

    proxy = "x-readyup: {proxy: true}"
    direct, proxied = revision(PORT), revision(PORT, proxy)

    assert changed(direct, proxied) == ['proxy: unset -> "8000/tcp"']
    assert changed(proxied, direct) == ['proxy: "8000/tcp" -> unset']
    moved = changed(proxied, revision("ports: ['8080:9000']", proxy))
    assert [it.partition(":")[0] for it in moved] == ["ports", "proxy"]
    assert changed(proxied, revision(PORT, "expose: [81]", proxy))[0] == 'expose: unset -> ["81"]'


def test_no_port_is_opened_on_a_host_with_no_private_address(folder):
    folder.service(PORT, "x-readyup: {proxy: true}")

    with pytest.raises(ConfigError, match="two has no private address"):
        placed(folder, [Node("one", "10.0.0.1"), Node("two")])


def test_a_service_on_internal_networks_stays_unpublished(folder):
    folder.write("""
        networks: {default: {internal: true}}
        services: {api: {image: a, ports: ['8080:8000'], x-readyup: {proxy: true}}}
    """)

    assert not placed(folder).services["readyup-proxy-api"].host_ports
