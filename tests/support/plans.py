"""Services, replicas and observations as plain values, for tests of the planner."""

from dataclasses import replace

from readyup.supervisor.model.labels import outline
from readyup.supervisor.model.replica import DEPLOY_LABEL, OUTLINE_LABEL, Mount, Replica
from readyup.supervisor.model.spec import Image, Service, Spec
from readyup.supervisor.planner.goal import Goal, slots_of
from readyup.supervisor.planner.observation import Evidence, Observation
from readyup.supervisor.planner.undo_containers import intent_before
from readyup.supervisor.util.masking import Masker

NOW = 10.0
TCP = {"ready": [{"kind": "tcp", "port": 80}]}
DATA = {"volumes": [{"type": "volume", "source": "data", "target": "/data"}]}
ONE_BY_ONE = {"scale": 2, "deploy": {"update_config": {"parallelism": 1}}}
AFTER_DB = {"depends_on": {"db": {"condition": "service_healthy"}}}


def service(name, digest, settings=TCP, **config):
    return Service(name, config, settings, Image("sha256:1"), digest)


def spec(*services):
    return Spec("shop", {s.name: s for s in services}, {"volumes": {"data": {"name": "shop_data"}}})


def replica(id_, of, slot=1, state="running", **fields):
    mounts = (Mount("shop_data", "/data"),) * ("volumes" in of.config)
    labels = {
        OUTLINE_LABEL: outline(of, Masker()),
        DEPLOY_LABEL: "deploy2" if of.digest == "v2" else "deploy1",
    }
    run = "" if state == "created" else "run"
    return Replica(
        id_, id_, of.name, slot, of.digest, state, run, writable=mounts, labels=labels, **fields
    )


def ended(it, code):
    return replace(it, state="exited", exit_code=code)


def seen(*replicas, ready=(), started=(), **fields):
    evidence = {r.id: Evidence("run", r in ready, 1.0 if r in ready else None) for r in replicas}
    return Observation(replicas, evidence, {r.id: 1 for r in started}, **fields)


def goal(wanted, *inherited):
    return Goal(wanted, slots_of(wanted, wanted.services), frozenset(r.id for r in inherited))


def intent(wanted, *before, unfinished=None):
    return intent_before(goal(wanted, *before), 2, "deploy2", seen(*before), [], [], unfinished)
