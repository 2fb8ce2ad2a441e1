"""The boto3 clients for EC2 and Parameter Store, with retries and readable errors."""

from __future__ import annotations

import random
import threading
import time
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from readyup.supervisor.errors import Interrupted, UnavailableError
from readyup.supervisor.util.log import get_logger
from readyup.supervisor.util.text import one_line

try:
    import boto3
    import botocore.session
    from botocore import exceptions, loaders
    from botocore.config import Config
except ImportError as error:
    raise UnavailableError(
        "An EC2 target needs boto3, which is not installed. Install readyup with its `ec2` "
        "extra, or run `pip install boto3` in readyup's environment."
    ) from error

if TYPE_CHECKING:
    from types_boto3_ec2 import EC2Client
    from types_boto3_ssm import SSMClient

P = ParamSpec("P")
T = TypeVar("T")

log = get_logger(__name__)

# The API is eventually consistent. A new resource can be unknown to other calls for this long.
MAX_API_LAG = 300.0
_THROTTLING_TIMEOUT = 90.0
_MAX_ATTEMPTS = 4
# A single empty listing can be wrong.
_CHECKS_AFTER_DENIAL = 2

_THROTTLED = {"RequestLimitExceeded", "Throttling", "ThrottlingException", "TooManyUpdates"}
NO_CAPACITY = {"InsufficientInstanceCapacity", "InsufficientCapacity", "UnfulfillableCapacity"}
DENIED = {"UnauthorizedOperation", "AccessDenied", "AccessDeniedException"}
_FREE_PLAN = (
    "The account is on AWS's free plan: choose an `instance_type` that it allows, such as "
    "m7i-flex.large or t3.small, or upgrade the plan."
)
_SIGN_IN = "Set AWS_PROFILE or the AWS_* variables, or sign in again with the AWS CLI."
_REMEDIES = [
    (_THROTTLED, "AWS is throttling this account; try again later."),
    (NO_CAPACITY, "Try again later, or choose another `instance_type`, `subnet` or `region`."),
    (
        DENIED,
        "Grant that permission. docs/reference/ec2.md has the IAM policy, and `readyup doctor` "
        "checks it.",
    ),
    (
        {"InstanceLimitExceeded", "VcpuLimitExceeded", "MaxSpotInstanceCountExceeded"},
        "The account has reached a quota. Raise it in Service Quotas, or launch fewer or smaller "
        "instances.",
    ),
    (
        {
            "AuthFailure",
            "ExpiredToken",
            "ExpiredTokenException",
            "InvalidClientTokenId",
            "InvalidSignatureException",
            "RequestExpired",
            "SignatureDoesNotMatch",
            "UnrecognizedClientException",
        },
        f"{_SIGN_IN} Check this machine's clock too.",
    ),
]


class AwsError(UnavailableError):
    """A call to AWS failed.

    `code` is AWS's error code, if it answered. `transient` says that a retry may succeed, and
    `may_have_succeeded` that the call may have taken effect despite the error.
    """

    def __init__(self, text: str, code: str = "", *, transient: bool = False) -> None:
        super().__init__(text)
        self.code, self.transient = code, transient
        self.may_have_succeeded = transient and code not in _THROTTLED | NO_CAPACITY


@cache
def _loader() -> loaders.Loader:
    """Return a loader that all sessions share, since loading EC2's API model takes 0.5 seconds."""
    return loaders.create_loader()


class Aws:
    """Makes the calls to AWS in one region. Setting `cancel` interrupts its retries and waits."""

    def __init__(self, region: str, cancel: threading.Event | None = None) -> None:
        self.region = region
        self.cancel = cancel or threading.Event()
        # botocore's own retries are off, because they hide whether an earlier attempt may have
        # succeeded.
        self._config = Config(retries={"total_max_attempts": 1}, connect_timeout=5, read_timeout=30)

    @cached_property
    def _session(self) -> boto3.Session:
        core = botocore.session.get_session()
        core.register_component("data_loader", _loader())
        return boto3.Session(botocore_session=core, region_name=self.region)

    @cached_property
    def ec2(self) -> EC2Client:
        client: EC2Client = self._client("ec2")
        return client

    @cached_property
    def ssm(self) -> SSMClient:
        client: SSMClient = self._client("ssm")
        return client

    def _client(self, service: Any) -> Any:
        try:
            return self._session.client(service, config=self._config)
        except (exceptions.BotoCoreError, exceptions.ClientError, ValueError) as error:
            raise AwsError(
                f"The AWS configuration cannot be used: {_as_sentence(error)}"
            ) from error

    def call(self, method: Callable[P, T], /, *args: P.args, **parameters: P.kwargs) -> T:
        """Call a client's method, and retry after transient errors. The call must be idempotent."""
        deadline, attempts, may_have_succeeded = time.monotonic() + _THROTTLING_TIMEOUT, 0, False
        while True:
            began = time.monotonic()
            try:
                response = method(*args, **parameters)
            except (exceptions.BotoCoreError, exceptions.ClientError) as cause:
                error, attempts = self._to_aws_error(method, cause), attempts + 1
                self._log_call(method, error.code or type(cause).__name__, began)
                error.may_have_succeeded = may_have_succeeded = (
                    may_have_succeeded or error.may_have_succeeded
                )
                throttled = error.code in _THROTTLED and time.monotonic() < deadline
                if not (throttled or (error.transient and attempts < _MAX_ATTEMPTS)):
                    raise error from cause
                if self.cancel.wait(min(0.2 * 2 ** min(attempts, 6), 8) * random.uniform(0.5, 1)):
                    raise error from cause
            else:
                self._log_call(method, "ok", began)
                return response

    def _log_call(self, method: Callable[..., object], outcome: str, began: float) -> None:
        elapsed = time.monotonic() - began
        log.debug("%s in %s: %s in %.3fs", action_of(method), self.region, outcome, elapsed)

    def pages(
        self, method: Callable[P, T], /, *args: P.args, **parameters: P.kwargs
    ) -> Iterator[T]:
        while True:
            page: Any = self.call(method, *args, **parameters)
            yield page
            if not page.get("NextToken"):
                return
            parameters["NextToken"] = page["NextToken"]

    def wait_to_poll(self, began: float) -> None:
        """Sleep between two polls. The delay grows with the time that has passed since `began`."""
        if self.cancel.wait(min(0.2 + (time.monotonic() - began) / 10, 3)):
            raise Interrupted("Interrupted.")

    def _to_aws_error(self, method: Callable[..., object], cause: Exception) -> AwsError:
        action = action_of(method)
        if isinstance(cause, exceptions.ConnectionError | exceptions.HTTPClientError):
            text = f"AWS did not answer {action} in {self.region}: {_as_sentence(cause)}"
            return AwsError(f"{text} Check the network and `region`.", transient=True)
        if not isinstance(cause, exceptions.ClientError):
            return AwsError(f"AWS cannot be called: {_as_sentence(cause)} {_SIGN_IN}")
        code = cause.response.get("Error", {}).get("Code", "")
        # The encoded authorization message is long, and decoding it needs another permission.
        message = cause.response.get("Error", {}).get("Message", "").partition(" Encoded auth")[0]
        status = cause.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        remedy = next((remedy for codes, remedy in _REMEDIES if code in codes), "")
        if code == "InvalidParameterCombination" and "type is not eligible for Free" in message:
            remedy = _FREE_PLAN
        text = f"AWS refused {action} in {self.region} ({one_line(code)}): {_as_sentence(message)}"
        return AwsError(
            f"{text} {remedy}".strip(), code, transient=status >= 500 or code in _THROTTLED
        )


def change_if_known(
    change: Callable[[], object], not_found: str, exists: Callable[[], bool]
) -> bool:
    """Change a resource. Return False if it is too new for the API, or gone.

    AWS then answers with the code `not_found`. But an unknown resource has no tags, so a policy
    that requires a tag denies the call instead. A denial therefore counts only if it is repeated
    after the resource was seen to exist.
    """
    was_seen = False
    for attempt in range(_CHECKS_AFTER_DENIAL + 1):
        try:
            change()
        except AwsError as error:
            if error.code == not_found:
                return False
            if error.code not in DENIED or (was_seen and attempt == _CHECKS_AFTER_DENIAL):
                raise
        else:
            return True
        if attempt < _CHECKS_AFTER_DENIAL:
            time.sleep(0.2 * attempt)
            was_seen = was_seen or exists()
    return False


def action_of(method: Callable[..., object]) -> str:
    """Return the name that AWS and IAM policies use for a client's method, such as RunInstances."""
    return method.__name__.title().replace("_", "")


def _as_sentence(message: object) -> str:
    return one_line(str(message)).rstrip(".") + "."
