"""What a deployment's operators share in Parameter Store, before there is a host to hold it."""

from __future__ import annotations

import hashlib
import json
import secrets
import time
from dataclasses import asdict, dataclass, field, fields, replace
from typing import TypeVar

from readyup.providers.ec2.aws import keys
from readyup.providers.ec2.aws.client import LAG, Aws, AwsError
from readyup.providers.ec2.aws.tags import Owner
from readyup.supervisor.errors import LedgerError


@dataclass(frozen=True)
class Charter:
    """One life of a deployment, from its first launch to its teardown."""

    incarnation: str
    # The private key to log in with. Empty where the user has an `identity`.
    key: str = field(default="", repr=False)
    # A teardown has begun, so nothing more may be launched.
    closed: bool = False


@dataclass(frozen=True)
class Claim:
    """The latest launch for a seat. With no `instance`, its outcome is not known yet."""

    generation: int = 1
    # When it was begun; 0 if EC2 is known to have refused it.
    since: float = 0.0
    instance: str = ""
    # When its `ttl` is up.
    expires: float | None = None

    @property
    def recent(self) -> bool:
        """Its instance may exist although EC2 does not list it."""
        return time.time() - self.since < LAG

    @property
    def expired(self) -> bool:
        return self.expires is not None and self.expires <= time.time()

    def token(self, charter: Charter, seat: str) -> str:
        """Racing operators read the same charter and claim, so EC2 launches once for both."""
        unique = f"{charter.incarnation}/{seat}/{self.generation}"
        return hashlib.sha256(unique.encode()).hexdigest()[:48]


@dataclass(frozen=True)
class Mark:
    """A digest of the current revision, by which an old copy of the ledger is told from it."""

    digest: str


Record = TypeVar("Record", Charter, Claim, Mark)
# No seat has this name.
_MARK = "revision"


class Register:
    def __init__(self, aws: Aws, owner: Owner) -> None:
        self._aws = aws
        self._root = f"/readyup/{owner.project}/{owner.target}"
        self.charter_name = f"{self._root}/charter"

    def charter(self) -> Charter | None:
        return self._read(Charter, self.charter_name)

    def found(self, *, with_key: bool) -> Charter:
        """Make the charter. Of two that race one wins, and both get the winner's."""
        ours = Charter(secrets.token_hex(6), keys.new_login_key().private if with_key else "")
        began = time.monotonic()
        while True:
            try:
                self._write(self.charter_name, ours, overwrite=False)
            except AwsError as error:
                if error.code != "ParameterAlreadyExists" or time.monotonic() - began > LAG:
                    raise
            else:
                return ours
            if theirs := self.charter():
                return theirs
            self._aws.pause(began)

    def close(self, charter: Charter) -> None:
        if not charter.closed and self.charter() == charter:
            self._write(self.charter_name, replace(charter, closed=True))

    def claims(self, charter: Charter) -> dict[str, Claim]:
        aws, path = self._aws, f"{self._root}/{charter.incarnation}"
        return {
            found["Name"].rpartition("/")[2]: _parse(Claim, found["Name"], found["Value"])
            for page in aws.pages(aws.ssm.get_parameters_by_path, Path=path)
            for found in page["Parameters"]
            if not found["Name"].endswith(f"/{_MARK}")
        }

    def claim(self, charter: Charter, seat: str) -> Claim:
        return self._read(Claim, self._claim_name(charter, seat)) or Claim()

    def record(self, charter: Charter, seat: str, claim: Claim) -> None:
        self._write(self._claim_name(charter, seat), claim)

    def mark(self, charter: Charter) -> Mark | None:
        return self._read(Mark, self._claim_name(charter, _MARK))

    def set_mark(self, charter: Charter, mark: Mark) -> None:
        self._write(self._claim_name(charter, _MARK), mark)

    def erase_claim(self, charter: Charter, seat: str) -> None:
        self._delete(self._claim_name(charter, seat))

    def erase(self, incarnation: str) -> None:
        """The charter goes last, and only if no later deploy has made a new one."""
        charter = Charter(incarnation)
        for seat in [*self.claims(charter), _MARK]:
            self.erase_claim(charter, seat)
        if (current := self.charter()) and current.incarnation == incarnation:
            self._delete(self.charter_name)

    def _claim_name(self, charter: Charter, seat: str) -> str:
        return f"{self._root}/{charter.incarnation}/{seat}"

    def _read(self, kind: type[Record], name: str) -> Record | None:
        try:
            found = self._aws.call(self._aws.ssm.get_parameter, Name=name, WithDecryption=True)
        except AwsError as error:
            if error.code == "ParameterNotFound":
                return None
            raise
        return _parse(kind, name, found["Parameter"]["Value"])

    def _write(self, name: str, record: Charter | Claim | Mark, *, overwrite: bool = True) -> None:
        self._aws.call(
            self._aws.ssm.put_parameter,
            Name=name,
            Value=json.dumps(asdict(record)),
            Type="SecureString" if isinstance(record, Charter) else "String",
            Overwrite=overwrite,
        )

    def _delete(self, name: str) -> None:
        try:
            self._aws.call(self._aws.ssm.delete_parameter, Name=name)
        except AwsError as error:
            if error.code != "ParameterNotFound":
                raise


def _parse(kind: type[Record], name: str, value: str) -> Record:
    try:
        data = json.loads(value)
        return kind(**{key.name: data[key.name] for key in fields(kind)})
    except (ValueError, LookupError, TypeError) as error:
        raise LedgerError(
            f"The parameter {name} in AWS Parameter Store is damaged. Restore it from its "
            "history, or delete it and run `readyup down --volumes`."
        ) from error
