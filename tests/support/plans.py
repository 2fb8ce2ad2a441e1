"""Builds services, replicas and observations for tests of the planner."""

from dataclasses import replace

from readyup.supervisor.model.labels import service_label
from readyup.supervisor.model.replica import DEPLOY_LABEL, SERVICE_SUMMARY_LABEL, Mount, Replica
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.settings import ServiceSettings
from readyup.supervisor.model.spec import Image, Service
from readyup.supervisor.planner.deploy.undo_containers import intent_before
from readyup.supervisor.planner.goal import Goal, slots_of
from readyup.supervisor.planner.observation import Evidence, Observation
from readyup.supervisor.util.masking import Masker

NOW = 10.0
TCP = {"ready": [{"kind": "tcp", "port": 80}]}
DATA = {"volumes": [{"type": "volume", "source": "data", "target": "/data"}]}
ONE_BY_ONE = {"scale": 2, "deploy": {"update_config": {"parallelism": 1}}}
AFTER_DB = {"depends_on": {"db": {"condition": "service_healthy"}}}


def service(name, digest, settings=TCP, **config):
    return Service(name, config, ServiceSettings(settings), Image("sha256:1"), digest)


def spec(*services):
    return Revision(
        "shop", {s.name: s for s in services}, {"volumes": {"data": {"name": "shop_data"}}}
    )


def replica(id_, of, slot=1, state="running", **fields):
    mounts = (Mount("shop_data", "/data"),) if "volumes" in of.config else ()
    labels = {
        SERVICE_SUMMARY_LABEL: service_label(of, Masker()),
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
