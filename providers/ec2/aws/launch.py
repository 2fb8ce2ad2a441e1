"""Fills a seat with exactly one instance, through crashes, lost answers and other operators."""

from __future__ import annotations

import json
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from readyup.providers.ec2.aws import instances, tags
from readyup.providers.ec2.aws import security_group as firewall
from readyup.providers.ec2.aws.client import LAG, NO_CAPACITY, Aws, AwsError
from readyup.providers.ec2.aws.instances import Instance
from readyup.providers.ec2.aws.parameter_store import Charter, Claim, Register
from readyup.supervisor.errors import UnavailableError
from readyup.supervisor.model.spec import Json
from readyup.supervisor.state.storage import Shelf

INTENT = "launch-"
# Given a client token and a ttl, returns the parameters of RunInstances.
Build = Callable[[str, float | None], Json]
_MOST_GENERATIONS = 3


class ClosedError(UnavailableError):
    """The deployment was taken down under a launch."""


class Launcher:
    def __init__(
        self, aws: Aws, register: Register, charter: Charter, intents: Shelf, attempted: set[str]
    ) -> None:
        self._aws, self._register, self._charter, self._intents = aws, register, charter, intents
        # Gains the seats whose instance this launcher asks for, as opposed to finds.
        self._attempted = attempted

    def fill(self, seat: str, build: Build, expires: float | None) -> str:
        """Return the id of the seat's instance, which EC2 may not list yet."""
        claim = self._register.claim(self._charter, seat)
        for _ in range(_MOST_GENERATIONS):
            known = self._instance_of(seat, claim)
            if known and not known.gone:
                return self._note(seat, claim, known.id)
            if known or (claim.since and not claim.recent):
                self._intents.delete(self._intent(seat, claim))
                claim = Claim(claim.generation + 1)
            if launched := self._launch(seat, claim, build, expires):
                return launched
            claim = Claim(claim.generation + 1)
        raise UnavailableError(f"Every instance for {seat} ended as soon as it was launched.")

    def _instance_of(self, seat: str, claim: Claim) -> Instance | None:
        if not claim.instance:
            return self._by_token(claim.token(self._charter, seat)) if claim.since else None
        if claim.recent:
            return instances.describe(self._aws, claim.instance) or Instance(claim.instance, "new")
        return instances.settled(self._aws, claim.instance)

    def _by_token(self, token: str) -> Instance | None:
        return next(iter(instances.find(self._aws, tags.matching({tags.TOKEN: token}))), None)

    def _launch(self, seat: str, claim: Claim, build: Build, expires: float | None) -> str | None:
        """Return None if the token was spent on an instance that has ended."""
        token, intent = claim.token(self._charter, seat), self._intent(seat, claim)
        first = not claim.since
        request = self._saved(intent) or build(token, expires and max(expires - time.time(), 60))
        self._require_open()
        self._intents.write(intent, json.dumps(request).encode())
        claim = Claim(claim.generation, time.time(), expires=expires if first else claim.expires)
        self._register.record(self._charter, seat, claim)
        try:
            instance = self._run(seat, request)
        except AwsError as error:
            # A token that had been used would have been answered with its instance.
            if error.code in NO_CAPACITY or (first and not error.doubtful):
                self._intents.delete(intent)
                with suppress(AwsError):
                    self._register.record(self._charter, seat, replace(claim, since=0))
            raise
        if instance is None or instance.gone:
            self._intents.delete(intent)
            return None
        self._note(seat, claim, instance.id)
        self._require_open(seat, instance)
        return instance.id

    def _run(self, seat: str, request: Json) -> Instance | None:
        aws, began = self._aws, time.monotonic()
        self._attempted.add(seat)
        while True:
            try:
                return Instance.of(aws.call(aws.ec2.run_instances, **request)["Instances"][0])
            except AwsError as error:
                if error.code == "IdempotentInstanceTerminated":
                    return None
                if error.code == "IdempotentParameterMismatch":
                    self._attempted.discard(seat)
                    return self._await_rivals(seat, request["ClientToken"])
                # A group that was just made may not be known here yet.
                if error.code != firewall.NOT_FOUND or time.monotonic() - began > LAG:
                    raise
            self._require_open()
            aws.pause(began)

    def _await_rivals(self, seat: str, token: str) -> Instance:
        """Another operator was first, with the same token and a boot key of their own."""
        began = time.monotonic()
        while not (instance := self._by_token(token)):
            if time.monotonic() - began > LAG:
                raise UnavailableError(
                    f"EC2 has launched an instance for {seat}, but does not list it. Try again."
                )
            self._aws.pause(began)
        return instance

    def _require_open(self, seat: str = "", launched: Instance | None = None) -> None:
        if self._register.charter() == self._charter:
            return
        if launched:
            # The teardown may have taken its last look before this launch.
            instances.terminate_new(self._aws, launched.id)
            self._register.erase_claim(self._charter, seat)
        raise ClosedError("The project was taken down meanwhile, so nothing is launched for it.")

    def _note(self, seat: str, claim: Claim, instance: str) -> str:
        if claim.instance != instance:
            self._register.record(self._charter, seat, replace(claim, instance=instance))
        self._intents.delete(self._intent(seat, claim))
        return instance

    def _intent(self, seat: str, claim: Claim) -> str:
        return f"{INTENT}{claim.token(self._charter, seat)}.json"

    def _saved(self, intent: str) -> Json | None:
        """Without it, a repeat is refused as a mismatch, and the instance is found by its tag."""
        with suppress(ValueError):
            request: Json | None = json.loads(self._intents.read(intent) or "null")
            return request if isinstance(request, dict) else None
        return None
