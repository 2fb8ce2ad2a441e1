"""One project uses the shared proxy while another one removes it."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import pytest

from readyup.providers.docker.api.client import Api
from readyup.providers.docker.containers import DockerContainers
from readyup.providers.docker.domains import volume_access
from readyup.providers.docker.domains.host_sites import HostSites
from readyup.supervisor.routing.certificate_store import file_name
from support.domains import temporary_containers
from support.standins import PROXY_IMAGE

FILES = {file_name("issued-", b"certificate"): b"certificate"}


@pytest.fixture
def sites(host):
    access = SimpleNamespace(host="", routed=lambda network: False, published=str)
    proxy = SimpleNamespace(image=SimpleNamespace(name=PROXY_IMAGE, id=""))
    with closing(DockerContainers(Api({"base_url": host.url}), access)) as engine:
        yield HostSites("shop", "", engine, {"api": proxy})


@pytest.mark.usefixtures("project_on")
def test_reading_the_certificates_during_a_removal_works_and_deletes_none(sites):
    shared = sites.shared
    shared.put(shared.create(PROXY_IMAGE), FILES)

    def read_until(removal):
        while not removal.done():
            assert sites.open(lambda: None).files == FILES

    with ThreadPoolExecutor(3) as projects:
        for _ in range(10):
            assert sites.open(lambda: None).files == FILES
            removal = projects.submit(shared.remove, shared.inspect())
            list(projects.map(read_until, [removal] * 2))
            removal.result()

    assert sites.open(lambda: None).files == FILES


@pytest.mark.usefixtures("project_on")
def test_an_old_engine_copies_through_a_temporary_container(sites, host, monkeypatch):
    monkeypatch.setattr(volume_access, "can_lose_data_in_copy", lambda api: True)
    shared, api = sites.shared, sites.shared.engine.api
    monkeypatch.setattr(volume_access, "_MAX_AGE", 3)
    proxy, created = shared.create(PROXY_IMAGE), time.time()

    with volume_access.archive_endpoint(api, proxy) as path:
        shared.put(proxy, FILES)
        assert shared.read(proxy).files == FILES
        [left] = temporary_containers(host)
        assert path == f"/containers/{left}/archive"

        # To another project, this looks like the container of a killed command.
        shared.remove(proxy)

        assert temporary_containers(host) == []
        assert time.time() - created > 1
