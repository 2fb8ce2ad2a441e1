"""Which sites a shared proxy has, how they are stored, and when certificates are ordered."""

from dataclasses import replace

import josepy
import pytest

from readyup.providers.docker.domains.keyring import Keyring
from readyup.providers.ec2.domain_ports import require_domain_ports
from readyup.providers.ec2.settings import Settings
from readyup.supervisor.errors import ConfigError
from readyup.supervisor.model.domains import Domain, Site, chain_content, domains_of, key_content
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.settings import ProjectSettings, ServiceSettings
from readyup.supervisor.model.spec import Service
from readyup.supervisor.planner.proxies import domains as planner
from readyup.supervisor.planner.proxies.renewals import Attempts, is_worth_a_message, next_order
from readyup.supervisor.routing import certificate_store as store
from readyup.supervisor.routing import certificates
from readyup.supervisor.routing.domains_config import read_sites, render
from support.authority import DAY, self_signed

FILE = store.file_name("file-", b"x")
OURS, THEIRS = Site("a.test", "shop", "api", 80, False, FILE), Site("z.test", "blog", "api", 80)
NEW = Domain("b.test", "web", 8000)


def revision(ports=(), directory=None, **proxies):
    services = {
        name: Service(name, {}, ServiceSettings({"proxy": it})) for name, it in proxies.items()
    }
    for name in proxies:
        published = [{"published": it, "target": 1} for it in ports]
        services[f"readyup-proxy-{name}"] = Service(f"readyup-proxy-{name}", {"ports": published})
    settings = ProjectSettings({"acme": {"directory": directory}} if directory else {})
    return Revision("shop", services, settings=settings)


def test_reserving_changes_no_route():
    moved = Domain("a.test", "web", 8000)
    assert planner.reserving([OURS, THEIRS], "shop", [moved, NEW], "thumb", 7) == [
        replace(OURS, thumbprint="thumb"),
        Site("b.test", "shop", thumbprint="thumb", since=7),
        THEIRS,
    ]


@pytest.mark.parametrize(("keep_others", "kept"), [(True, [OURS]), (False, [])])
def test_a_removed_domain_stays_until_the_commit_and_other_projects_always(keep_others, kept):
    wanted = [NEW, Domain("z.test", "web", 8000)]
    sites = planner.serving(
        [OURS, THEIRS], "shop", wanted, {"b.test": FILE}, "t", 7, keep_others=keep_others
    )
    assert sites == [*kept, Site("b.test", "shop", "web", 8000, False, FILE, "t", 7), THEIRS]


def test_a_domain_with_no_valid_certificate_keeps_the_one_in_use():
    domain = Domain("a.test", "api", 80, has_files=True)
    assert planner.serving([OURS], "shop", [domain], {}, "", 7, keep_others=False) == [OURS]


def test_a_project_with_no_container_loses_its_domains_after_an_hour():
    assert planner.without_abandoned([OURS, THEIRS], {"shop"}, 3599) == [OURS, THEIRS]
    assert planner.without_abandoned([OURS, THEIRS], {"shop"}, 3600) == [OURS]


def test_a_project_cannot_have_a_domain_twice_or_publish_its_ports():
    twice = revision(api={"domains": ["a.test"]}, web={"domains": ["a.test"]})
    assert list(planner.conflicts_within(twice)) == [
        "api and web both have the domain a.test; keep one."
    ]
    (problem,) = planner.conflicts_within(revision(["443"], api={"domains": ["a.test"]}))
    assert problem.startswith("api publishes port 443")
    assert not list(planner.conflicts_within(revision(["8443"], api={"domains": ["a.test"]})))


def test_names_from_the_file_reach_the_configuration_only_in_one_comment():
    site = replace(OURS, project="p\nfrontend x", service="s\r  bind :1 ${HOME}")
    text = render([site, THEIRS], FILE).text
    assert read_sites(text) == [site, THEIRS]
    assert [it[:7] for it in text.splitlines() if b"frontend x" in it or b"HOME" in it] == [
        b"# site:"
    ]


@pytest.mark.parametrize("key", ["domain", "certificate", "thumbprint"])
@pytest.mark.parametrize("value", ["a b", "a\n", "a}", 'a"', "../a", "%[src]", "${A}"])
def test_a_word_that_could_inject_configuration_is_refused(key, value):
    with pytest.raises(ConfigError, match="cannot be part of"):
        render([replace(OURS, **{key: value})], FILE)


def test_a_configuration_in_another_format_is_not_taken_for_an_empty_one():
    with pytest.raises(ConfigError, match="upgrade readyup"):
        read_sites(b"# readyup domains 2\n")


def test_only_superseded_and_unused_files_are_deleted():
    old, used, newest = (store.issued_name("ca", "a.test", it, b"x") for it in (9, 10, 100))
    others = [store.issued_name("ca", "b.test", 1, b"x"), store.issued_name("c", "a.test", 1, b"x")]
    account = store.file_name(store.account_prefix("ca", "shop"), b"x")
    assert store.unneeded([old, used, newest, *others, account, FILE], {used}) == [FILE, old]
    assert all(store.is_intact(it, b"x") and not store.is_intact(it, b"") for it in (old, account))


def test_the_thumbprint_is_that_of_the_acme_library():
    key = certificates.new_key()
    theirs = josepy.JWKEC(key=certificates.read_key(key)).thumbprint()
    assert certificates.thumbprint(key) == josepy.b64encode(theirs).decode()


def test_this_machine_keeps_a_private_copy_for_each_authority(tmp_path, monkeypatch):
    monkeypatch.setenv("READYUP_STATE_DIR", str(tmp_path))
    spec, content = revision(api={"domains": ["a.test"]}), b"".join(self_signed("a.test"))
    first, (domain,) = Keyring(spec, {}), domains_of(spec)
    first.add(domain, b"".join(self_signed("a.test", expires=DAY)))
    first.add(domain, content)

    again = Keyring(spec, {})
    assert (again.file_for(domain)[1], again.account) == (content, first.account)
    assert [it.stat().st_mode & 0o777 for it in tmp_path.glob("certificates/*")] == [0o600] * 2
    other = revision(directory="https://other.test", api={"domains": ["a.test"]})
    assert Keyring(other, {}).file_for(domain) is None


def test_the_expired_certificate_of_an_old_revision_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setenv("READYUP_STATE_DIR", str(tmp_path))
    spec = revision(api={"domains": ["a.test"], "certificate": "c", "key": "k"})
    for expires, is_used in (DAY, True), (-1, False):
        chain, key = self_signed("a.test", expires=expires)
        contents = {chain_content("api"): chain.decode(), key_content("api"): key.decode()}
        keyring = Keyring(replace(spec, contents=contents), {})
        assert (keyring.file_for(domains_of(spec)[0]) is not None) == is_used


def test_failing_orders_back_off_within_the_authoritys_limit():
    times, attempts = [], Attempts()
    while (now := next_order(DAY, 90 * DAY, attempts)) < 31 * DAY:
        times.append(now)
        attempts = Attempts(now, attempts.failures + 1)
    assert times[0] == DAY
    assert sum(it < DAY + 3600 for it in times) == 4
    assert times[-1] - times[-2] == 6 * 3600
    assert [it for it in range(12) if is_worth_a_message(it)] == [3, 7, 11]
    assert next_order(0, 90 * DAY, Attempts(DAY, 0)) == DAY + 300


@pytest.mark.parametrize(
    ("proxy", "ingress", "missing"),
    [
        ({}, [], ["80", "443"]),
        ({}, [{"port": 80}, {"port": 443}], ["80"]),
        ({}, [{"port": 80, "from": ["0.0.0.0/0"]}, {"port": 443, "protocol": "udp"}], ["443"]),
        ({"certificate": "c", "key": "k"}, [], ["443"]),
    ],
)
def test_ec2_names_the_ports_that_its_ingress_lacks(proxy, ingress, missing):
    spec = revision(api={"domains": ["a.test"], **proxy})
    with pytest.raises(ConfigError) as caught:
        require_domain_ports(Settings("eu-west-1", "t3.large", ingress=ingress), spec)
    assert [it for it in ("80", "443") if f"{{port: {it}," in str(caught.value)] == missing
    require_domain_ports(Settings("eu-west-1", "t3.large", security_groups=["sg-1"]), spec)
