"""One project uses the shared proxy while another one removes it."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import pytest

from readyup.providers.docker.api.client import Api
from readyup.providers.docker.containers import DockerContainers
from readyup.providers.docker.domains.host_sites import HostSites
from readyup.supervisor.routing.certificate_store import file_name
from support.standins import PROXY_IMAGE

FILES = {file_name("issued-", b"certificate"): b"certificate"}


@pytest.fixture
def sites(host):
    access = SimpleNamespace(host="", routed=lambda network: False, published=str)
    proxy = SimpleNamespace(image=SimpleNamespace(name=PROXY_IMAGE, id=""))
    with closing(DockerContainers(Api({"base_url": host.url}), access)) as engine:
        yield HostSites("shop", "", engine, {"api": proxy})


@pytest.mark.usefixtures("project_on")
def test_the_certificates_are_read_at_every_moment_of_a_removal(sites):
    shared = sites.shared
    shared.put(shared.create(PROXY_IMAGE), FILES)
    with ThreadPoolExecutor(1) as other_project:
        for _ in range(20):
            removal = other_project.submit(shared.remove, shared.create(PROXY_IMAGE))
            while True:
                assert sites.open(lambda: None).files == FILES
                if removal.done():
                    break
            removal.result()
