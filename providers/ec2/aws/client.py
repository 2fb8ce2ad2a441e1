"""The AWS clients, with retries that can be interrupted and errors that name a remedy."""

from __future__ import annotations

import random
import threading
import time
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from readyup.supervisor.errors import Interrupted, UnavailableError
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

# How long something that was made may stay unknown to the rest of the API.
LAG = 300.0
_THROTTLED_FOR = 90.0
_ATTEMPTS = 4

_THROTTLED = {"RequestLimitExceeded", "Throttling", "ThrottlingException", "TooManyUpdates"}
NO_CAPACITY = {"InsufficientInstanceCapacity", "InsufficientCapacity", "UnfulfillableCapacity"}
DENIED = {"UnauthorizedOperation", "AccessDenied", "AccessDeniedException"}
_SIGN_IN = "Set AWS_PROFILE or the AWS_* variables, or sign in again with the AWS CLI."
_REMEDIES = [
    (_THROTTLED, "AWS is throttling this account; try again later."),
    (NO_CAPACITY, "Try again later, or choose another `instance_type`, `subnet` or `region`."),
    (DENIED, "Grant it: docs/ec2.md has the policy, and `readyup doctor` checks it."),
    (
        {"InstanceLimitExceeded", "VcpuLimitExceeded", "MaxSpotInstanceCountExceeded"},
        "That is a quota of the account; raise it in Service Quotas, or launch less.",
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
    """A call failed. If it is `doubtful`, it may have taken effect nevertheless."""

    def __init__(self, text: str, code: str = "", *, passing: bool = False) -> None:
        super().__init__(text)
        self.code, self.passing = code, passing
        self.doubtful = passing and code not in _THROTTLED | NO_CAPACITY


@cache
def _loader() -> loaders.Loader:
    """Reading EC2's description takes half a second, so all sessions share it."""
    return loaders.create_loader()


class Aws:
    def __init__(self, region: str, cancel: threading.Event | None = None) -> None:
        self.region = region
        self.cancel = cancel or threading.Event()
        # botocore's own retries hide whether an earlier attempt may have got through.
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
            raise AwsError(f"AWS's settings cannot be used: {_sentence(error)}") from error

    def call(self, method: Callable[P, T], /, *args: P.args, **parameters: P.kwargs) -> T:
        """Make a call that is safe to repeat."""
        patience, attempts, doubtful = time.monotonic() + _THROTTLED_FOR, 0, False
        while True:
            try:
                return method(*args, **parameters)
            except (exceptions.BotoCoreError, exceptions.ClientError) as cause:
                error, attempts = self._explain(method, cause), attempts + 1
                error.doubtful = doubtful = doubtful or error.doubtful
                throttled = error.code in _THROTTLED and time.monotonic() < patience
                if not (throttled or (error.passing and attempts < _ATTEMPTS)):
                    raise error from cause
                if self.cancel.wait(min(0.2 * 2 ** min(attempts, 6), 8) * random.uniform(0.5, 1)):
                    raise error from cause

    def pages(
        self, method: Callable[P, T], /, *args: P.args, **parameters: P.kwargs
    ) -> Iterator[T]:
        while True:
            page: Any = self.call(method, *args, **parameters)
            yield page
            if not page.get("NextToken"):
                return
            parameters["NextToken"] = page["NextToken"]

    def pause(self, began: float) -> None:
        """Rest between two looks, the longer the more time has passed since `began`."""
        if self.cancel.wait(min(0.2 + (time.monotonic() - began) / 10, 3)):
            raise Interrupted("Interrupted.")

    def _explain(self, method: Callable[..., object], cause: Exception) -> AwsError:
        action = action_of(method)
        if isinstance(cause, exceptions.ConnectionError | exceptions.HTTPClientError):
            text = f"AWS did not answer {action} in {self.region}: {_sentence(cause)}"
            return AwsError(f"{text} Check the network and `region`.", passing=True)
        if not isinstance(cause, exceptions.ClientError):
            return AwsError(f"AWS cannot be called: {_sentence(cause)} {_SIGN_IN}")
        code = cause.response.get("Error", {}).get("Code", "")
        # The encoded part is long, and says nothing without a further permission.
        said = cause.response.get("Error", {}).get("Message", "").partition(" Encoded auth")[0]
        status = cause.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        remedy = next((remedy for codes, remedy in _REMEDIES if code in codes), "")
        text = f"AWS refused {action} in {self.region} ({one_line(code)}): {_sentence(said)}"
        return AwsError(
            f"{text} {remedy}".strip(), code, passing=status >= 500 or code in _THROTTLED
        )


def action_of(method: Callable[..., object]) -> str:
    """A client's method as AWS and its policies spell it."""
    return method.__name__.title().replace("_", "")


def _sentence(said: object) -> str:
    return one_line(str(said)).rstrip(".") + "."
