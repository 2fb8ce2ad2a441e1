"""Removes a project from a cluster."""

from __future__ import annotations

from functools import partial

from readyup.providers.kubernetes.objects import names
from readyup.providers.kubernetes.objects.storage import CLAIM, writable_claims
from readyup.providers.kubernetes.one_offs import ClusterOneOffs
from readyup.providers.kubernetes.planner.cleanup import of_services, stop_order
from readyup.providers.kubernetes.rollout.draining import limit_drain
from readyup.providers.kubernetes.rollout.live_objects import inventory
from readyup.providers.kubernetes.rollout.removal import Removal
from readyup.providers.kubernetes.rollout.session import ClusterSession
from readyup.providers.kubernetes.rollout.teardown import (
    claims_in,
    configured_grace,
    load_objects,
    remove_one_offs,
)
from readyup.supervisor.backend.rollout import DownResult
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.planner.cleanup import resource_cleanup
from readyup.supervisor.planner.cleanup.resource_cleanup import TeardownScope
from readyup.supervisor.reconcile.cleanup_result import NOT_OURS


def down(session: ClusterSession, spec: Revision | None, scope: TeardownScope) -> DownResult:
    removal, pods, has_volumes = Removal(session), session.cluster.pod_cache, True
    with removal.catching_errors(), session.log_keeper.paused():
        objects = load_objects(removal)
        spared = {it.service for it in inventory(session) if not scope.includes(it)}
        present = {*map(names.service_of, objects.workloads())}
        present |= {pod.replica.service for pod in pods.known()}
        written = {claim for it in objects.workloads() for claim in writable_claims(it)}
        one_offs = pods.one_offs()
        remove_one_offs(session, ClusterOneOffs(session.cluster).list().replicas)
        removal.wait_until_gone(lambda _: pods.one_offs(), one_offs)
        for group in stop_order(spec, present - spared):
            known = pods.known()
            limit_drain(session.cluster, of_services(group, known), 0)
            for name in group:
                removal.stop_pods(objects, name, (), configured_grace(session, name))
            removal.delete(
                objects, [it for it in objects.workloads() if names.service_of(it) in group]
            )
            removal.wait_until_gone(partial(of_services, group), known)
        claims, rest = (
            claims_in(objects),
            [it for it in objects.live.values() if it["kind"] != CLAIM],
        )
        removal.delete(objects, [it for it in rest if names.service_of(it) not in spared])
        plan = resource_cleanup.after_down(claims, volumes=scope.volumes, external=scope.external)
        has_volumes = bool(plan.kept)
        removal.note_kept_by_down(plan.kept, scope.external)
        removal.note_kept(written - {it.name for it in claims} - {*scope.external}, NOT_OURS)
        removal.delete_claims(objects, plan)
        removal.verify(objects)
        if spec and scope.volumes:
            removal.delete_outside_tasks(spec)
    return DownResult(removal.teardown(), has_volumes)
