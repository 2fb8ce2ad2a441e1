"""Creates, lists and deletes the AWS resources of one project on one target."""

from __future__ import annotations

import threading
import time
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from readyup.providers.ec2.aws import instances, keys, parameters, tags
from readyup.providers.ec2.aws.client import Aws, AwsError
from readyup.providers.ec2.aws.images import MachineImage, images_for
from readyup.providers.ec2.aws.instances import Instance
from readyup.providers.ec2.aws.launch import REQUEST_FILE_PREFIX, DeploymentClosedError, Launcher
from readyup.providers.ec2.aws.parameter_store import DeploymentRecord, LaunchRecord, ParameterStore
from readyup.providers.ec2.aws.request import LaunchRequestBuilder
from readyup.providers.ec2.aws.security_group import SecurityGroupManager
from readyup.providers.ec2.aws.terminate import Termination
from readyup.providers.ec2.settings import InstanceSlot, Settings
from readyup.supervisor.errors import ConfigError, ReadyupError, UnavailableError
from readyup.supervisor.events import Emit, Note, Progress, Teardown
from readyup.supervisor.state.storage import LocalStorage

_KEY_FILE = "id_ed25519"
# The backup of the ledger, in the operator's folder.
BACKUP_FILE = "mirror.json"


class AwsResources:
    """A project's instances, security group and parameters on one target.

    `folder` is this operator's local state folder. It holds the pending launch requests, a copy of
    the SSH key and the backup of the ledger.
    """

    def __init__(
        self,
        owner: tags.Owner,
        settings: Settings,
        folder: LocalStorage,
        emit: Emit = lambda event: None,
        cancel: threading.Event | None = None,
    ) -> None:
        self.owner, self.settings, self.folder, self.emit = owner, settings, folder, emit
        self.aws = Aws(settings.region, cancel)
        self.parameters = ParameterStore(self.aws, owner, folder)
        self.security_group = SecurityGroupManager(self.aws, owner, settings)
        # Whether this command may have created anything in AWS.
        self.may_have_created = False
        # The names of the instance slots for which this command has called RunInstances.
        self.requested_slots: set[str] = set()

    def list_instances(self) -> list[Instance]:
        return instances.find(self.aws, self.owner.filters)

    def live(self) -> list[Instance]:
        """Return the instances that are not terminated or shutting down."""
        return [instance for instance in self.list_instances() if not instance.gone]

    def recorded_instance_ids(self) -> set[str]:
        """Return the id of the instance last launched for each slot, whatever its state is now."""
        launches = self._launches_by_token(self.parameters.read_deployment()).values()
        return {launch.instance_id for launch in launches if launch.instance_id}

    def identity(self) -> Path:
        """Return the path of the private key that the instances accept."""
        deployment = self.parameters.read_deployment() or self._await_deployment(self.live())
        if deployment and deployment.private_key:
            if self.folder.read(_KEY_FILE) != deployment.private_key.encode():
                self.folder.write(_KEY_FILE, deployment.private_key.encode())
            return self.folder.path / _KEY_FILE
        if self.settings.identity:
            return Path(self.settings.identity)
        if deployment is None:
            raise self._missing_record_error()
        raise _missing_identity_error()

    def _await_deployment(self, live: Sequence[Instance]) -> DeploymentRecord | None:
        """Read the record of these instances. Reads may not show it yet if they are all new."""
        began, launched = time.monotonic(), min((it.launched for it in live), default=0.0)
        while not (deployment := self.parameters.read_deployment()):
            if abs(time.time() - launched) >= parameters.SETTLE_TIME:
                break
            self.aws.wait_to_poll(began)
        return deployment

    def _missing_record_error(self) -> UnavailableError:
        return UnavailableError(
            "The project has instances, but the parameter "
            f"{self.parameters.deployment_parameter}, which holds their SSH key, is gone. "
            "`readyup down --volumes` terminates them and destroys their data."
        )

    def images(self, slots: Sequence[InstanceSlot]) -> dict[str, MachineImage]:
        return images_for(self.aws, self.settings, slots)

    def ensure_instances(
        self, slots: Sequence[InstanceSlot], recorded: Settings | None = None
    ) -> dict[str, str]:
        """Find or launch an instance for each slot, and return the instance ids by slot name.

        The settings are validated before anything is created.

        `recorded` are the settings of a stored revision, for replacing its instances. With them, no
        deployment record is created, no port is opened, and a replacement expires when the instance
        that it replaces would have.
        """
        settings = recorded or self.settings
        security_group = SecurityGroupManager(self.aws, self.owner, settings)
        images, vpc = images_for(self.aws, settings, slots), security_group.find_vpc()
        rules = {} if recorded else security_group.rules()
        authorized_keys = [keys.public_key_of(Path(settings.identity))] if settings.identity else []
        deployment = self._ensure_deployment(may_create=recorded is None)
        if deployment.private_key:
            authorized_keys.append(keys.derive_public_key(deployment.private_key.encode()))
        if not authorized_keys:
            raise _missing_identity_error()
        groups = security_group.ensure(deployment.deployment_id, vpc, rules)
        builder = LaunchRequestBuilder(
            self.owner, settings, deployment.deployment_id, groups, authorized_keys
        )
        launcher = Launcher(
            self.aws, self.parameters, deployment, self.folder, self.requested_slots
        )
        earlier_launches = self.parameters.read_launches(deployment) if recorded else {}
        instance_ids = {}
        for slot in slots:
            self.emit(Progress(slot.name, f"launching a {slot.instance_type}"))
            build = partial(builder.build, slot, images[slot.instance_type])
            launch = earlier_launches.get(slot.name, LaunchRecord())
            inherited = None if launch.expired else launch.expires_at
            expires_at = settings.ttl and (inherited or time.time() + settings.ttl)
            instance_ids[slot.name] = launcher.ensure_instance(slot.name, build, expires_at)
        return instance_ids

    def _ensure_deployment(self, *, may_create: bool) -> DeploymentRecord:
        """Return the deployment record, and create it if there is none and `may_create` is set."""
        deployment = self.parameters.read_deployment()
        if deployment and not deployment.closed:
            self.may_have_created = True
            return deployment
        if deployment or not may_create:
            raise DeploymentClosedError(
                "The project is being taken down, so nothing is launched for it."
            )
        # Another operator creates the record before any instance. So if it is still missing after
        # instances were listed, it has been deleted.
        if (live := self.live()) and not self._await_deployment(live):
            raise self._missing_record_error()
        if self.parameters.was_just_deleted:
            wait = f"{parameters.SETTLE_TIME:g}s"
            self.emit(Note(f"Waiting up to {wait}, which AWS needs after the project's teardown."))
        self.may_have_created = True
        return self.parameters.create_deployment(with_key=not self.settings.identity)

    def update_ingress_rules(self, *, revoke_unwanted: bool = False) -> None:
        """Add the ingress rules that the settings ask for.

        With `revoke_unwanted`, also revoke readyup's rules that the settings no longer ask for.
        """
        if self.settings.security_groups or not (groups := self.security_group.groups()):
            return
        rules = self.security_group.rules()
        for group in groups:
            for rule in self.security_group.add_missing_rules(group, rules):
                self.emit(Note(f"Opened port {rule.port} of the instances to {rule.source}."))
            if revoke_unwanted:
                self.security_group.revoke_unwanted_rules(group, rules)

    @cached_property
    def uninterruptible(self) -> AwsResources:
        """A copy for use in a teardown, whose AWS calls are not cancelled by an interrupt."""
        return AwsResources(self.owner, self.settings, self.folder)

    def terminate_slots(self, slot_names: Collection[str]) -> Teardown:
        """Terminate the instances of these slots."""
        resources = self.uninterruptible
        try:
            launches = resources._launches_by_token(
                resources.parameters.read_deployment(), slot_names
            )
        except ReadyupError as error:
            return Teardown(False, [f"the instances of {', '.join(slot_names)} ({error})"])
        return self._run_termination(
            Termination(
                resources.aws,
                lambda: [i for i in resources.list_instances() if i.slot_name in slot_names],
                launches,
            )
        )

    def delete_all(self) -> Teardown:
        """Delete the instances, the security group, the parameters and the local files.

        If anything remains, the parameters are kept, so that a later command can finish the job.
        """
        resources = self.uninterruptible
        try:
            deployment = resources.parameters.read_deployment()
            if deployment:
                resources.parameters.close_deployment(deployment)
            launches, groups = (
                resources._launches_by_token(deployment),
                resources.security_group.groups(),
            )
            # Another deploy may start at once. Its instances have a new deployment id, so they are
            # not terminated.
            deployment_ids = {i.tags.get(tags.DEPLOYMENT_ID) for i in resources.list_instances()}
        except ReadyupError as error:
            return Teardown(False, [f"all the project's resources in AWS ({error})"])
        deployment_ids |= {deployment.deployment_id} if deployment else set()

        def list_instances() -> list[Instance]:
            return [
                i
                for i in resources.list_instances()
                if i.tags.get(tags.DEPLOYMENT_ID) in deployment_ids
            ]

        result = self._run_termination(
            Termination(resources.aws, list_instances, launches, [g["GroupId"] for g in groups])
        )
        if not result.complete:
            return result
        try:
            for deployment_id in filter(None, deployment_ids):
                resources.parameters.delete_deployment(deployment_id)
        except AwsError as error:
            left = [f"the parameter {self.parameters.deployment_parameter} ({error})"]
            return replace(result, complete=False, left=left)
        for name in self.folder.names():
            if any(part in name for part in (_KEY_FILE, REQUEST_FILE_PREFIX, BACKUP_FILE)):
                self.folder.delete(name)
        return result

    def _launches_by_token(
        self, deployment: DeploymentRecord | None, slot_names: Collection[str] | None = None
    ) -> dict[str, LaunchRecord]:
        """Return the launch records of these slots, or of all slots, by client token."""
        if deployment is None:
            return {}
        return {
            launch.client_token(deployment, slot_name): launch
            for slot_name, launch in self.parameters.read_launches(deployment).items()
            if slot_names is None or slot_name in slot_names
        }

    def _run_termination(self, termination: Termination) -> Teardown:
        reported = False

        def report(text: str) -> None:
            nonlocal reported
            reported = True
            self.emit(Progress("EC2", text))

        result = termination.run(self.settings.instance_timeout, report)
        if reported:
            self.emit(Progress("EC2", "done" if result.complete else "gave up", finished=True))
        return result


def _missing_identity_error() -> ConfigError:
    return ConfigError(
        "These instances accept only the `identity` that they were launched with; set it in the "
        "target, or pass -i."
    )
