"""Launches exactly one instance for an instance slot.

That holds through crashes, lost responses and concurrent operators. Before RunInstances is called,
the launch is recorded in Parameter Store and the request is saved in a local file. A repeat
therefore has the same client token and, on the same machine, the same parameters.
"""

from __future__ import annotations

import json
import time
from collections.abc import Callable
from dataclasses import replace

from readyup.providers.ec2.aws import instances, security_group, tags
from readyup.providers.ec2.aws.client import MAX_API_LAG, NO_CAPACITY, Aws, AwsError
from readyup.providers.ec2.aws.instances import Instance
from readyup.providers.ec2.aws.parameter_store import DeploymentRecord, LaunchRecord, ParameterStore
from readyup.supervisor.errors import UnavailableError
from readyup.supervisor.model.spec import Json
from readyup.supervisor.state.storage import StateStorage
from readyup.supervisor.util.log import ignoring

# The prefix of the local files that hold RunInstances requests whose outcome is not known yet.
REQUEST_FILE_PREFIX = "launch-"
# Given a client token and a ttl, returns the parameters of RunInstances.
BuildRequest = Callable[[str, float | None], Json]
_MAX_GENERATIONS = 3


class DeploymentClosedError(UnavailableError):
    """Nothing can be launched, because the deployment is being taken down or already has been."""


class Launcher:
    """Launches the instances of one deployment."""

    def __init__(
        self,
        aws: Aws,
        parameters: ParameterStore,
        deployment: DeploymentRecord,
        folder: StateStorage,
        requested_slots: set[str],
    ) -> None:
        self._aws, self._parameters = aws, parameters
        self._deployment, self._folder = deployment, folder
        # The launcher adds each slot whose instance it requests itself, rather than finds.
        self._requested_slots = requested_slots

    def ensure_instance(self, slot_name: str, build: BuildRequest, expires_at: float | None) -> str:
        """Return the id of the slot's instance, and launch one if necessary.

        EC2 may not list the instance yet.
        """
        launch = self._parameters.read_launch(self._deployment, slot_name)
        for _ in range(_MAX_GENERATIONS):
            known = self._find_instance(slot_name, launch)
            if known and not known.gone:
                return self._record_instance(slot_name, launch, known.id)
            if known or (launch.started_at and not launch.recent):
                self._folder.delete(self._request_file(slot_name, launch))
                launch = LaunchRecord(launch.generation + 1)
            if launched := self._launch(slot_name, launch, build, expires_at):
                return launched
            launch = LaunchRecord(launch.generation + 1)
        raise UnavailableError(
            f"Every instance for {slot_name} was terminated as soon as it was launched. The EC2 "
            "console shows the reason under State transition message."
        )

    def _find_instance(self, slot_name: str, launch: LaunchRecord) -> Instance | None:
        if not launch.instance_id:
            token = launch.client_token(self._deployment, slot_name)
            return self._find_by_token(token) if launch.started_at else None
        if launch.recent:
            found = instances.describe(self._aws, launch.instance_id)
            return found or Instance(launch.instance_id, "new")
        return instances.describe_with_retries(self._aws, launch.instance_id)

    def _find_by_token(self, token: str) -> Instance | None:
        return next(iter(instances.find(self._aws, tags.matching({tags.TOKEN: token}))), None)

    def _launch(
        self, slot_name: str, launch: LaunchRecord, build: BuildRequest, expires_at: float | None
    ) -> str | None:
        """Launch an instance and return its id.

        Return None if the client token was already used for an instance that is now terminated.
        """
        token = launch.client_token(self._deployment, slot_name)
        request_file = self._request_file(slot_name, launch)
        first_attempt = not launch.started_at
        ttl = expires_at and max(expires_at - time.time(), 60)
        request = self._saved_request(request_file) or build(token, ttl)
        self._require_open()
        self._folder.write(request_file, json.dumps(request).encode())
        launch = LaunchRecord(
            launch.generation,
            time.time(),
            expires_at=expires_at if first_attempt else launch.expires_at,
        )
        self._parameters.write_launch(self._deployment, slot_name, launch)
        try:
            instance = self._run_instances(slot_name, request)
        except AwsError as error:
            # After these errors no instance exists for the token, or EC2 would have returned it.
            if error.code in NO_CAPACITY or (first_attempt and not error.may_have_succeeded):
                self._folder.delete(request_file)
                with ignoring(AwsError):
                    self._parameters.write_launch(
                        self._deployment, slot_name, replace(launch, started_at=0)
                    )
            raise
        if instance is None or instance.gone:
            self._folder.delete(request_file)
            return None
        self._record_instance(slot_name, launch, instance.id)
        self._require_open(slot_name, instance)
        return instance.id

    def _run_instances(self, slot_name: str, request: Json) -> Instance | None:
        aws, began = self._aws, time.monotonic()
        self._requested_slots.add(slot_name)
        while True:
            try:
                return Instance.of(aws.call(aws.ec2.run_instances, **request)["Instances"][0])
            except AwsError as error:
                if error.code == "IdempotentInstanceTerminated":
                    return None
                if error.code == "IdempotentParameterMismatch":
                    self._requested_slots.discard(slot_name)
                    return self._await_concurrent_launch(slot_name, request["ClientToken"])
                # RunInstances may not know a new security group yet.
                if error.code != security_group.NOT_FOUND or time.monotonic() - began > MAX_API_LAG:
                    raise
            self._require_open()
            aws.wait_to_poll(began)

    def _await_concurrent_launch(self, slot_name: str, token: str) -> Instance:
        """Wait for the instance that another operator launched with the same client token.

        Their request had a different boot key, so EC2 refused ours as a mismatch.
        """
        began = time.monotonic()
        while not (instance := self._find_by_token(token)):
            if time.monotonic() - began > MAX_API_LAG:
                raise UnavailableError(
                    f"EC2 has launched an instance for {slot_name}, but does not list it. "
                    "Try again."
                )
            self._aws.wait_to_poll(began)
        return instance

    def _require_open(self, slot_name: str = "", launched: Instance | None = None) -> None:
        """Raise if a teardown has begun, after terminating the instance that was `launched`."""
        if self._parameters.read_deployment() == self._deployment:
            return
        if launched:
            # The teardown may have listed the instances for the last time before this launch.
            instances.terminate_new(self._aws, launched.id)
            self._parameters.delete_launch(self._deployment, slot_name)
        raise DeploymentClosedError(
            "The project was taken down during this command, so no instance is launched for it."
        )

    def _record_instance(self, slot_name: str, launch: LaunchRecord, instance_id: str) -> str:
        if launch.instance_id != instance_id:
            self._parameters.write_launch(
                self._deployment, slot_name, replace(launch, instance_id=instance_id)
            )
        self._folder.delete(self._request_file(slot_name, launch))
        return instance_id

    def _request_file(self, slot_name: str, launch: LaunchRecord) -> str:
        return f"{REQUEST_FILE_PREFIX}{launch.client_token(self._deployment, slot_name)}.json"

    def _saved_request(self, request_file: str) -> Json | None:
        """Return the request that an earlier attempt saved, if there is one.

        Without it, EC2 refuses the repeat as a mismatch, and the instance is found by its tag.
        """
        with ignoring(ValueError):
            request: Json | None = json.loads(self._folder.read(request_file) or "null")
            return request if isinstance(request, dict) else None
        return None
