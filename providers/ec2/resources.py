"""All that one project has in AWS on one target."""

from __future__ import annotations

import threading
import time
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from readyup.providers.ec2.aws import instances, keys, tags
from readyup.providers.ec2.aws.client import Aws, AwsError
from readyup.providers.ec2.aws.images import MachineImage, images_for
from readyup.providers.ec2.aws.instances import Instance
from readyup.providers.ec2.aws.launch import INTENT, ClosedError, Launcher
from readyup.providers.ec2.aws.parameter_store import Charter, Claim, Register
from readyup.providers.ec2.aws.request import Blueprint
from readyup.providers.ec2.aws.security_group import Firewall
from readyup.providers.ec2.aws.terminate import Demolition
from readyup.providers.ec2.settings import Seat, Settings
from readyup.supervisor.errors import ConfigError, ReadyupError, UnavailableError
from readyup.supervisor.events import Emit, Note, Progress, Teardown
from readyup.supervisor.state.storage import Folder

_KEY = "id_ed25519"
MIRROR = "mirror.json"


class Estate:
    """`folder` is the operator's own, for launch intents and a copy of the key."""

    def __init__(
        self,
        owner: tags.Owner,
        settings: Settings,
        folder: Folder,
        emit: Emit = lambda event: None,
        cancel: threading.Event | None = None,
    ) -> None:
        self.owner, self.settings, self.folder, self.emit = owner, settings, folder, emit
        self.aws = Aws(settings.region, cancel)
        self.register = Register(self.aws, owner)
        self.firewall = Firewall(self.aws, owner, settings)
        # Whether `provide` has made anything, and the seats that it has asked EC2 to fill.
        self.touched = False
        self.attempted: set[str] = set()

    def listed(self) -> list[Instance]:
        return instances.find(self.aws, self.owner.filters)

    def live(self) -> list[Instance]:
        return [instance for instance in self.listed() if not instance.gone]

    def claimed(self) -> set[str]:
        """The instances that were last launched for the seats, whatever has become of them."""
        return {claim.instance for claim in self._claims(self.register.charter()).values()} - {""}

    def identity(self) -> Path:
        """Return the file of the private key that the instances accept."""
        charter = self.register.charter()
        if charter and charter.key:
            if self.folder.read(_KEY) != charter.key.encode():
                self.folder.write(_KEY, charter.key.encode())
            return self.folder.path / _KEY
        if self.settings.identity:
            return Path(self.settings.identity)
        if charter is None:
            raise self._orphaned()
        raise _no_identity()

    def _orphaned(self) -> UnavailableError:
        return UnavailableError(
            f"There are instances, but the parameter {self.register.charter_name} with their key "
            "is gone. `readyup down --volumes` terminates them."
        )

    def images(self, seats: Sequence[Seat]) -> dict[str, MachineImage]:
        return images_for(self.aws, self.settings, seats)

    def provide(self, seats: Sequence[Seat], recorded: Settings | None = None) -> dict[str, str]:
        """Return an instance's id for each seat. Everything is checked before anything is made.

        With the `recorded` settings of a revision, the launches found no deployment and open no
        port, and a replacement ends when its predecessor would have.
        """
        settings = recorded or self.settings
        firewall = Firewall(self.aws, self.owner, settings)
        images, vpc = images_for(self.aws, settings, seats), firewall.network()
        rules = {} if recorded else firewall.rules()
        authorized = [keys.public_key_of(Path(settings.identity))] if settings.identity else []
        charter = self._charter(founding=recorded is None)
        authorized += [keys.public_half(charter.key.encode())] if charter.key else []
        if not authorized:
            raise _no_identity()
        groups = firewall.provide(charter.incarnation, vpc, rules)
        blueprint = Blueprint(self.owner, settings, charter.incarnation, groups, authorized)
        launcher = Launcher(self.aws, self.register, charter, self.folder, self.attempted)
        earlier = self.register.claims(charter) if recorded else {}
        filled = {}
        for seat in seats:
            self.emit(Progress(seat.name, f"launching a {seat.instance_type}"))
            build = partial(blueprint.request, seat, images[seat.instance_type])
            claim = earlier.get(seat.name, Claim())
            inherited = None if claim.expired else claim.expires
            expires = settings.ttl and (inherited or time.time() + settings.ttl)
            filled[seat.name] = launcher.fill(seat.name, build, expires)
        return filled

    def _charter(self, *, founding: bool) -> Charter:
        charter = self.register.charter()
        if charter and not charter.closed:
            self.touched = True
            return charter
        if charter or not founding:
            raise ClosedError("The project is being taken down, so nothing is launched for it.")
        # A racing operator's instances come after their charter, so this order cannot mislead.
        if self.live() and not self.register.charter():
            raise self._orphaned()
        self.touched = True
        return self.register.found(with_key=not self.settings.identity)

    def admit(self, *, exactly: bool = False) -> None:
        """Open what the settings ask for. With `exactly`, also close what they no longer do."""
        if self.settings.security_groups or not (groups := self.firewall.groups()):
            return
        rules = self.firewall.rules()
        for group in groups:
            for rule in self.firewall.open(group, rules):
                self.emit(Note(f"Opened port {rule.port} of the instances to {rule.source}."))
            if exactly:
                self.firewall.narrow(group, rules)

    @cached_property
    def steady(self) -> Estate:
        """The same estate for a teardown, which no interrupt stops."""
        return Estate(self.owner, self.settings, self.folder)

    def retire(self, seats: Collection[str]) -> Teardown:
        """End the instances of these seats."""
        steady = self.steady
        try:
            claims = steady._claims(steady.register.charter(), seats)
        except ReadyupError as error:
            return Teardown(False, [f"the instances of {', '.join(seats)} ({error})"])
        return self._demolish(
            Demolition(steady.aws, lambda: [i for i in steady.listed() if i.seat in seats], claims)
        )

    def dismantle(self) -> Teardown:
        """Remove everything. What is left stays on record, so that a later command can go on."""
        steady = self.steady
        try:
            charter = steady.register.charter()
            if charter:
                steady.register.close(charter)
            claims, groups = steady._claims(charter), steady.firewall.groups()
            # A deploy may follow at once. What it launches is of a later incarnation.
            lives = {i.tags.get(tags.INCARNATION) for i in steady.listed()}
        except ReadyupError as error:
            return Teardown(False, [f"all that the project has in AWS ({error})"])
        lives |= {charter.incarnation} if charter else set()

        def look() -> list[Instance]:
            return [i for i in steady.listed() if i.tags.get(tags.INCARNATION) in lives]

        result = self._demolish(
            Demolition(steady.aws, look, claims, [g["GroupId"] for g in groups])
        )
        if not result.complete:
            return result
        try:
            for incarnation in filter(None, lives):
                steady.register.erase(incarnation)
        except AwsError as error:
            left = [f"the parameter {self.register.charter_name} ({error})"]
            return replace(result, complete=False, left=left)
        for name in self.folder.names():
            if any(part in name for part in (_KEY, INTENT, MIRROR)):
                self.folder.delete(name)
        return result

    def _claims(
        self, charter: Charter | None, seats: Collection[str] | None = None
    ) -> dict[str, Claim]:
        if charter is None:
            return {}
        claims = self.register.claims(charter).items()
        return {c.token(charter, seat): c for seat, c in claims if seats is None or seat in seats}

    def _demolish(self, demolition: Demolition) -> Teardown:
        told: list[str] = []

        def tell(text: str) -> None:
            told[:] = [text]
            self.emit(Progress("EC2", text))

        result = demolition.run(self.settings.instance_timeout, tell)
        if told:
            self.emit(Progress("EC2", "done" if result.complete else "gave up", finished=True))
        return result


def _no_identity() -> ConfigError:
    return ConfigError(
        "These instances accept only the `identity` that they were launched with; set it in the "
        "target, or pass -i."
    )
