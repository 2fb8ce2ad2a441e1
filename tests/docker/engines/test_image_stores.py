"""Images in the containerd store and in Podman's, on real engines that the tests start."""

import hashlib
import io
import json
import tarfile
import threading
from contextlib import closing
from itertools import pairwise

import pytest

from readyup.providers.docker.api.client import Api
from readyup.providers.docker.api.image_platforms import inspect_image
from readyup.providers.docker.api.inspection import image_of
from readyup.providers.ssh.images import transfer
from support.engines.kinds import ContainerdEngine, PodmanEngine
from support.standins import PYTHON_IMAGE, REDIS_IMAGE, set_up

pytestmark = pytest.mark.long
OCI = "application/vnd.oci.image"


def started(kind, source):
    set_up("install-engines")
    with closing(kind(source)) as it:
        it.start()
        yield it


@pytest.fixture(scope="module")
def containerd(engine, private_engine_support):
    yield from started(ContainerdEngine, engine)


@pytest.fixture(scope="module")
def podman(engine, private_engine_support):
    yield from started(PodmanEngine, engine)


def api_of(private):
    return Api({"base_url": private.url})


def archive_for_two_cpus(name, pulled):
    """Return an image for amd64 and arm64, with the content of only the `pulled` CPUs."""
    files = {"oci-layout": b'{"imageLayoutVersion": "1.0.0"}'}

    def blob(kind, content, is_present=True):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        digest = hashlib.sha256(data).hexdigest()
        if is_present:
            files[f"blobs/sha256/{digest}"] = data
        return {"mediaType": f"{OCI}.{kind}", "digest": f"sha256:{digest}", "size": len(data)}

    def document(kind, is_present=True, **fields):
        content = {"schemaVersion": 2, "mediaType": f"{OCI}.{kind}.v1+json", **fields}
        return blob(f"{kind}.v1+json", content, is_present)

    manifests, layer = [], blob("layer.v1.tar", tar_of({"name": name.encode()}))
    for cpu in ("amd64", "arm64"):
        platform = {"os": "linux", "architecture": cpu}
        settings = {"Volumes": {f"/{cpu}": {}}, "Healthcheck": {"Test": ["CMD", cpu]}}
        layers = {"type": "layers", "diff_ids": [layer["digest"]]}
        config = blob(
            "config.v1+json", platform | {"config": settings, "rootfs": layers}, cpu in pulled
        )
        manifest = document("manifest", cpu in pulled, config=config, layers=[layer])
        manifests.append(manifest | {"platform": platform})
    index = document("index", manifests=manifests)
    index["annotations"] = {"io.containerd.image.name": f"docker.io/library/{name}:latest"}
    files["index.json"] = json.dumps({"schemaVersion": 2, "manifests": [index]}).encode()
    return tar_of(files)


def tar_of(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return buffer.getvalue()


@pytest.mark.parametrize("has_both", [False, True])
def test_an_image_for_another_cpu_is_found_with_its_settings(containerd, has_both):
    own = containerd.client.version()["Arch"]
    other, name = {"amd64": "arm64", "arm64": "amd64"}[own], f"two-cpus-{int(has_both)}"
    list(containerd.client.api.load_image(archive_for_two_cpus(name, [other, *[own] * has_both])))
    plain = containerd.client.api.inspect_image(name)
    assert plain["Architecture"] == own or not has_both

    with closing(api_of(containerd)) as api:
        image = image_of(inspect_image(api, name, f"linux/{other}"))
        unasked = image_of(inspect_image(api, name))

    assert (image.id, image.platform) == (plain["Id"], f"linux/{other}")
    assert (image.volumes, image.healthcheck) == ([f"/{other}"], {"Test": ["CMD", other]})
    assert unasked.platform == f"linux/{own if has_both else other}"


def test_an_image_keeps_its_fingerprint_through_every_store(
    engine, containerd, podman, private_engine, tmp_path
):
    private_engine.load(REDIS_IMAGE)
    route = [private_engine, containerd, podman, private_engine]
    data = private_engine.client.api.inspect_image(REDIS_IMAGE)
    fingerprint, cancel = transfer.fingerprint(data), threading.Event()

    for origin, destination in pairwise(route):
        with closing(api_of(origin)) as source, closing(api_of(destination)) as target:
            with (tmp_path / "image").open("wb") as spool:
                transfer.save(source, data, spool, cancel)
            origin.client.api.remove_image(data["Id"], force=True)
            loaded = transfer.load(target, data, spool.name, lambda *_: None, cancel)
            data = inspect_image(target, loaded)
        assert transfer.fingerprint(data) == fingerprint
        run = destination.client.containers.run
        assert b"Redis" in run(loaded, ["redis-server", "--version"], remove=True)


def test_a_host_asks_no_registry_for_an_image_that_was_built_here(containerd, ssh_project):
    containerd.load(PYTHON_IMAGE)
    project = ssh_project
    project.env |= {"DOCKER_HOST": containerd.url, "DOCKER_BUILDKIT": "0"}
    project.write("api/Dockerfile", f"FROM {PYTHON_IMAGE}\nCOPY Dockerfile /\n")
    script = "echo up; exec sleep 3600"
    project.compose(api=project.shell(script, ready={"log": "up"}, image=None, build="api"))

    first = project.deploy("--debug")

    assert containerd.client.api.inspect_image(f"{project.name}-api")["RepoDigests"]
    assert "POST /images/load" in first.stderr
    assert "POST /images/create" not in first.stderr
    assert "nothing to change" in project.deploy().output
