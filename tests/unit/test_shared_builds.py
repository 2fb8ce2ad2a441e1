"""Tests which services share a build, and in what order builds run, with a fake `docker build`."""

import threading
from types import SimpleNamespace

import pytest

from readyup.providers.docker.images.build import Builder
from readyup.providers.docker.images.resolve import Images
from readyup.supervisor.backend.images import ImagePolicy
from readyup.supervisor.errors import ImageError
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Image, Service


class Engine:
    """Records builds and tags. An image's id is the name of the service that built it."""

    platform = "linux/amd64"

    def __init__(self):
        self.builds, self.tags = [], {}
        self.api = SimpleNamespace(call=self._tag)

    def image(self, reference):
        return Image(reference, self.platform)

    def _tag(self, method, path, query):
        self.tags[f"{query['repo']}:{query['tag']}"] = path.split("/")[2]

    def resolve(self, *, preview=False, **services):
        spec = Revision("shop", {name: Service(name, it) for name, it in services.items()})
        policy, cancel = ImagePolicy(preview=preview), threading.Event()
        images = Images(self, spec, policy, lambda event: None, cancel, None)
        return images.resolve_images(list(spec.services.values()))


@pytest.fixture
def fake(monkeypatch):
    engine = Engine()

    def build(builder, service, tag, tags, *, pull):
        engine.builds.append(service.name)
        if service.config["build"].get("target") == "broken":
            raise ImageError(service.name, "the build failed", "")
        return [service.name]

    monkeypatch.setattr(Builder, "build", build)
    return engine


def built(*depends_on, service=None, **build):
    build = {"context": "/src", "dockerfile": "Dockerfile", **build}
    return {"build": build, "depends_on": {name: {} for name in depends_on}, **(service or {})}


def test_equal_builds_run_once_and_each_service_gets_its_tags(fake):
    images = fake.resolve(
        api=built(args={"A": "1", "B": "2"}),
        worker=built("api", args={"B": "2", "A": "1"}, dockerfile="./Dockerfile", tags=["more:2"]),
        cron=built(args={"A": "1", "B": "2"}, service={"image": "host:5000/cron"}),
    )

    assert fake.builds == ["api"]
    assert {name: (it.id, it.name) for name, it in images.items()} == {
        "api": ("api", "shop-api"),
        "worker": ("api", "shop-worker"),
        "cron": ("api", "host:5000/cron"),
    }
    assert fake.tags == dict.fromkeys(
        ["shop-worker:latest", "more:2", "host:5000/cron:latest"], "api"
    )


def test_a_plan_shares_builds_and_tags_nothing(fake):
    images = fake.resolve(preview=True, api=built(), worker=built(tags=["more"]))

    assert (fake.builds, fake.tags) == (["api"], {})
    assert (images["worker"].id, images["worker"].name) == ("api", "shop-worker")


@pytest.mark.parametrize(
    "difference",
    [
        {"context": "/other"},
        {"dockerfile": "Other"},
        {"args": {"A": "1"}},
        {"target": "test"},
        {"labels": {"role": "worker"}},
        {"secrets": [{"source": "token"}]},
        {"platforms": ["linux/arm64"]},
        {"service": {"platform": "linux/arm64"}},
        {"service": {"pull_policy": "always"}},
    ],
    ids=str,
)
def test_builds_that_differ_are_not_shared(fake, difference):
    fake.resolve(api=built(), worker=built(**difference))

    assert (sorted(fake.builds), fake.tags) == (["api", "worker"], {})


def test_a_shared_build_waits_for_the_dependencies_of_all_its_services(fake):
    fake.resolve(worker=built(), api=built("base"), base=built(context="/base"))

    assert fake.builds == ["base", "worker"]


def test_a_build_is_shared_across_a_service_that_comes_between_its_users(fake):
    fake.resolve(api=built("auth"), auth=built("migrate", context="/auth"), migrate=built())

    assert fake.builds == ["migrate", "auth"]
    assert fake.tags == {"shop-api:latest": "migrate"}


def test_a_shared_build_that_fails_is_not_repeated(fake):
    with pytest.raises(ImageError):
        fake.resolve(api=built(target="broken"), worker=built(target="broken"))

    assert fake.builds == ["api"]
