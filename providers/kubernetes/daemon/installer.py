"""Installs the daemon as a Deployment, with an account and a role of its own."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from readyup.providers.docker.images.daemon_image import daemon_version
from readyup.providers.kubernetes.client.api import Api
from readyup.providers.kubernetes.client.credentials import DeniedError
from readyup.providers.kubernetes.objects import daemon, names
from readyup.providers.kubernetes.objects.settings import ClusterSettings
from readyup.providers.kubernetes.permissions import missing_permissions
from readyup.providers.kubernetes.pods.daemon import list_pods
from readyup.providers.kubernetes.pods.pod import Pod
from readyup.providers.kubernetes.rbac import DAEMON_RULES, INGRESS_RULE, INSTALL_RULES
from readyup.supervisor.backend.context import Context
from readyup.supervisor.backend.daemon import InstalledDaemon
from readyup.supervisor.errors import (
    ConfigError,
    GoneError,
    ReadyupError,
    RefusedError,
    UnavailableError,
)
from readyup.supervisor.events import Note
from readyup.supervisor.model.daemon import DAEMON_SERVICE, is_later_release
from readyup.supervisor.model.replica import PROJECT_LABEL
from readyup.supervisor.model.spec import Json
from readyup.supervisor.state.targets import Target
from readyup.supervisor.util.log import ignoring
from readyup.supervisor.util.text import one_line

_DEFAULT_PORT = 9464
# The default grace period of a pod, and time for its node to report that it has ended.
_STOP_TIMEOUT = 45.0
_POLL_INTERVAL = 0.2


class ClusterInstaller:
    """Implements `DaemonInstaller` for a namespace."""

    def __init__(self, api: Api, target: Target) -> None:
        self._api, self._target, self._project = api, target, target.project
        self._name = daemon.name_of(target.project)

    def inspect(self, context: Context) -> list[InstalledDaemon]:
        live = self._api.get("Deployment", self._name)
        if live is None or not self._is_ours(live):
            return []
        pods = [it for it in list_pods(self._api, self._project) if not it[0].terminating]
        # Until a new pod is ready, the old one is the leader.
        pods.sort(key=lambda it: (not it[0].ready, it[0].finished))
        template = live["spec"]["template"]
        pod, item = pods[0] if pods else (None, template)
        host = pod.replica.host if pod and pod.scheduled else self._api.namespace
        version = names.annotation_of(item, daemon.VERSION)
        is_current = version == daemon_version()
        return [InstalledDaemon(host, _state_of(pod), version, is_current, daemon.flags_of(item))]

    def install(self, context: Context, flags: Sequence[str]) -> None:
        live = self._get_own("Deployment")
        pods = list_pods(self._api, self._project) if live else []
        ready = [item for pod, item in pods if pod.ready and not pod.terminating]
        old = live["spec"]["template"] if live else None
        version = names.annotation_of(old, daemon.VERSION) if old else ""
        is_later = is_later_release(version, daemon_version())
        has_code = is_later or version == daemon_version()
        is_as_wanted = old and has_code and daemon.has_settings(old, self._target, flags)
        if old and is_as_wanted and any(daemon.is_from(item, old) for item in ready):
            return
        if old and is_later:
            # A later release keeps its code and its role.
            rules, image = [], daemon.DaemonImage.of(old)
        else:
            self._require_registry()
            rules, image = self._rules_to_grant(live), self._push_image(context, ready)
        template = daemon.pod_template(self._target, image, flags, _listen_address(flags))
        template = old if old and is_later and is_as_wanted else template
        self._roll_out(context, live, template, rules, [pod for pod, _ in pods])
        verb = "Replaced" if ready else "Started"
        context.emit(Note(f"{verb} the daemon: readyup {one_line(image.version)}."))

    def _require_registry(self) -> None:
        if not ClusterSettings(self._target.settings).registry:
            raise ConfigError(
                f"The daemon's image is built on this machine, so the target {self._target.name} "
                "needs a `registry` to push it to."
            )

    def _push_image(self, context: Context, ready: Sequence[Json]) -> daemon.DaemonImage:
        from readyup.providers.kubernetes.daemon.image import push_image

        running = daemon.DaemonImage.of(ready[-1]) if ready else None
        return push_image(self._api, context, ClusterSettings(self._target.settings), running)

    def _roll_out(
        self,
        context: Context,
        live: Json | None,
        template: Json,
        rules: Sequence[Json],
        pods: Sequence[Pod],
    ) -> None:
        from readyup.providers.kubernetes.daemon.startup import NotWorkingError, Startup

        old_role = self._get_own("Role") if rules else None
        with closing(Startup(self._api, context, template)) as startup:
            try:
                self._apply_all(live, template, rules, pods)
                startup.wait()
            except NotWorkingError as error:
                summary = f"The new daemon does not work: {one_line(str(error), 1000).rstrip('.')}."
                sentences = summary, self._roll_back(live, old_role), error.hint
                lines = " ".join(filter(None, sentences)), *(f"  | {it}" for it in error.log)
                raise RefusedError("\n".join(lines)) from error
            except ReadyupError:
                context.emit_masked(Note(self._roll_back(live, old_role)))
                raise

    def _rules_to_grant(self, live: Json | None) -> list[Json]:
        """Return the rules of the daemon's role, or none if that must stay as it is.

        A user can grant only the rights that they have. One who may not make roles can still
        upgrade a daemon whose role has not changed.
        """
        needed = [it for it in DAEMON_RULES if it is not INGRESS_RULE]
        if missing := missing_permissions(self._api, [*INSTALL_RULES, *needed]):
            granted = live and names.annotation_of(live["spec"]["template"], daemon.RULES_DIGEST)
            if granted == daemon.rules_digest():
                return []
            raise DeniedError(
                f"The daemon needs its own Role, and you may not {'; '.join(missing)} in the "
                f"namespace {self._api.namespace}. Ask someone with these permissions to run "
                "`readyup daemon --install`."
            )
        for kind in daemon.ACCESS_KINDS:
            self._get_own(kind)
        return needed if missing_permissions(self._api, [INGRESS_RULE]) else DAEMON_RULES

    def _apply_all(
        self, live: Json | None, template: Json, rules: Sequence[Json], pods: Sequence[Pod]
    ) -> None:
        # The Deployment comes first, because it owns the rest. Its pod needs them, and so waits.
        owner = live or self._apply(daemon.deployment(self._project, template, replicas=0))
        for manifest in daemon.access_objects(self._project, owner, rules) if rules else ():
            self._apply(manifest)
        self._apply(daemon.deployment(self._project, template))
        # A pod in a back-off could wait minutes for its next attempt.
        for pod in pods:
            if not (pod.replica.running or pod.terminating):
                self._api.delete("Pod", pod.replica.name)

    def _roll_back(self, live: Json | None, role: Json | None) -> str:
        """Undo a failed install, and return a sentence that says what the cluster has now."""
        try:
            if live is None:
                self._remove()
                return "The new daemon was removed."
            if role:
                for manifest in daemon.access_objects(self._project, live, role["rules"]):
                    self._apply(manifest)
            spec = live["spec"]
            self._apply(daemon.deployment(self._project, spec["template"], spec["replicas"]))
        except ReadyupError as error:
            return f"The daemon's Deployment could not be rolled back: {error}"
        return "The previous daemon was restored."

    def uninstall(self, context: Context) -> list[InstalledDaemon]:
        if found := self.inspect(context):
            self._remove()
        return [replace(it, state="removed") for it in found]

    def _remove(self) -> None:
        # The pod ends first, because it needs its account to release its lease.
        with ignoring(GoneError):
            self._api.patch("Deployment", self._name, {"spec": {"replicas": 0, "paused": False}})
        deadline = time.monotonic() + _STOP_TIMEOUT
        while (pods := self._unfinished_pods()) and time.monotonic() < deadline:
            time.sleep(_POLL_INTERVAL)
        for kind in reversed(daemon.ACCESS_KINDS):
            with ignoring(DeniedError):
                if (found := self._api.get(kind, self._name)) and self._is_ours(found):
                    self._api.delete(kind, self._name)
        self._api.delete("ReplicaSet", selector=daemon.selector(self._project))
        self._api.delete("Deployment", self._name)
        if pods:
            replica = pods[0].replica
            raise UnavailableError(
                f"The daemon was deleted, but its pod {replica.name} is still terminating on the "
                f"node {replica.host}."
            )

    def _unfinished_pods(self) -> list[Pod]:
        """Return the daemon's pods, except evicted ones, which go only with their ReplicaSet."""
        pods = (pod for pod, _ in list_pods(self._api, self._project))
        return [pod for pod in pods if pod.terminating or not pod.finished]

    def _apply(self, manifest: Json) -> Json:
        return self._api.apply(manifest, names.field_manager(self._project), force=True)

    def _is_ours(self, item: Json) -> bool:
        labels = item["metadata"].get("labels") or {}
        wanted = names.labels(self._project, DAEMON_SERVICE)
        return wanted.items() <= labels.items() and names.ROLE_LABEL not in labels

    def _get_own(self, kind: str) -> Json | None:
        """Return the daemon's object of this kind. Raise if something else has its name."""
        found = self._api.get(kind, self._name)
        if found and not self._is_ours(found):
            owner = names.label_of(found, PROJECT_LABEL)
            whose = f"belongs to a service of {owner}" if owner else "was not made by readyup"
            raise ConfigError(
                f"The {kind} {self._name} in the namespace {self._api.namespace} {whose}, and the "
                "daemon needs that name."
            )
        return found


def _state_of(pod: Pod | None) -> str:
    if pod is None:
        return "missing"
    is_starting = pod.replica.state == "created" or (pod.replica.running and not pod.ready)
    return "starting" if is_starting else pod.replica.state


def _listen_address(flags: Sequence[str]) -> tuple[str, int]:
    """Return where the daemon listens. The kubelet must reach it, so that is on every address."""
    from readyup.supervisor.daemon.metrics import parse_listen

    given = [it.removeprefix("--listen=") for it in flags if it.startswith("--listen=")]
    host, port = parse_listen(given[-1]) if given else ("", 0)
    return "[::]" if ":" in host else "0.0.0.0", port or _DEFAULT_PORT
