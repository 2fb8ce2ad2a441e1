"""Pydantic models of the `x-readyup` keys.

They validate files, and generate the JSON Schema and docs/reference/settings.md. A description ends
with "Default: X." if the key has a default.
"""

from __future__ import annotations

import re
from typing import Annotated, Any, Literal, get_args
from urllib.parse import quote

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from readyup.supervisor.compose import limits
from readyup.supervisor.compose.routing_models import Acme, Canary, Proxy
from readyup.supervisor.compose.schedule_models import ScheduleOrCron
from readyup.supervisor.compose.settings_values import (
    Duration,
    Flag,
    Hosts,
    InstanceType,
    Port,
    Section,
    Text,
    Timeout,
    as_list,
    int_range,
    optional,
    url_validator,
)
from readyup.supervisor.compose.target_models import Target, Variables
from readyup.supervisor.model.settings import Scaling
from readyup.supervisor.util.patterns import check_pattern

BareProbe = Literal[
    "status", "healthcheck", "running", "http", "mcp", "a2a", "agentcore", "langgraph"
]
BARE_PROBES = get_args(BareProbe)


def _normalise_path(path: str) -> str:
    if not path.isprintable() or "://" in path.partition("?")[0]:
        raise ValueError("must be a path on one line, without a host; write it like /health")
    return quote(path if path.startswith("/") else f"/{path}", safe="/?&=%:@!$'()*+,;[]")


def _check_headers(headers: dict[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if not re.fullmatch(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+", name):
            raise ValueError("has an invalid header name; use letters, digits and -")
        if not (value.isascii() and value.isprintable()):
            raise ValueError(f"{name} must be printable ASCII on one line; encode its value")
    return {name: value.strip() for name, value in headers.items()}


def _check_pattern(pattern: str) -> str:
    try:
        check_pattern(pattern)
    except ValueError as reason:
        raise ValueError(
            f"is not a regular expression: {reason}; escape special characters with \\"
        ) from None
    return pattern


Status = Annotated[int, *int_range(100, 599)]
Retries = Annotated[int, *int_range(0, 1000)]
RequestPath = Annotated[str, AfterValidator(_normalise_path)]
Headers = Annotated[dict[str, Text], AfterValidator(_check_headers)]


class Runtime(Section):
    """The options of a probe for an agent runtime, such as `mcp` or `a2a`."""

    port: Port = optional("The container's port. Default: depends on the probe.")
    path: RequestPath = optional("The path to request. Default: depends on the probe.")
    headers: Headers = optional("Headers to send with the request.")


class Http(Runtime):
    """The options of the `http` probe."""

    status: Annotated[
        list[Status],
        Field(min_length=1),
        BeforeValidator(as_list, json_schema_input_type=Status | list[Status]),
    ] = optional("The status codes that mean ready. Default: any 2xx.")
    body: Any = optional("Fields and values that the JSON body must contain.", alias="json")


def _expand_port(value: object) -> object:
    return {} if value is None else value if isinstance(value, dict | list) else {"port": value}


HttpProbe = Annotated[
    Http, BeforeValidator(_expand_port, json_schema_input_type=Http | Port | None)
]
RuntimeProbe = Annotated[
    Runtime, BeforeValidator(_expand_port, json_schema_input_type=Runtime | Port | None)
]


class Probe(Section):
    """One probe, named by its only key."""

    model_config = ConfigDict(json_schema_extra={"minProperties": 1, "maxProperties": 1})

    http: HttpProbe = optional("Ready when a GET request gets the expected response.")
    tcp: Port = optional("Ready when the program accepts a connection on this port.")
    log: Annotated[str, Field(min_length=1), AfterValidator(_check_pattern)] = optional(
        "Ready when a line of the log matches this regular expression."
    )
    exec: list[Text] = optional("Ready when this command exits 0 in the container.", min_length=1)
    mcp: RuntimeProbe = optional("Ready when the MCP server answers.")
    a2a: RuntimeProbe = optional("Ready when the A2A agent card is served.")
    agentcore: RuntimeProbe = optional("Ready when the AgentCore ping is healthy.")
    langgraph: RuntimeProbe = optional("Ready when the LangGraph server reports ok.")


def _check_handler(name: str) -> str:
    module, _, path = name.partition(":")
    if not all(part.isidentifier() for part in (*module.split("."), *path.split("."))):
        raise ValueError("is not module:callable; write it like index:handle")
    return name


def _none_as_empty(value: object) -> object:
    return {} if value is None else value


def _expand_flag(value: object) -> object:
    """Read `true` as a section with its defaults, and `false` as no section."""
    if value is None or isinstance(value, dict):
        return _none_as_empty(value)
    try:
        return {} if TypeAdapter(bool).validate_python(value) else None
    except ValidationError:
        raise ValueError("must be true, false or a mapping") from None


Count = Annotated[int, *int_range(1, 1000)]
Size = Annotated[int, *int_range(0, limits.REPLICAS)]


class Tasks(Section):
    """How a service runs tasks."""

    concurrency: Count = optional("How many tasks a replica runs at once. Default: 1.")
    max_attempts: Count = optional("How many times a task is tried before it fails. Default: 3.")
    timeout: Timeout = optional("How long one attempt may take. Default: 1h.")
    drain: Duration = optional("How long an old replica may take to finish its tasks. Default: 1h.")
    ephemeral: Flag = optional("Run each task in a new container. Default: false.")
    backoff: Duration = optional(
        "The longest wait before the second attempt. It doubles with each attempt. Default: 1s."
    )
    max_backoff: Duration = optional(
        "The longest wait between two attempts. Default: 60s, or `backoff` if that is longer."
    )

    @model_validator(mode="after")
    def _check_together(self) -> Tasks:
        if self.ephemeral and (self.concurrency or 1) > 1:
            raise ValueError("an ephemeral replica runs one task; remove `concurrency`")
        if self.backoff and self.max_backoff is not None and self.max_backoff < self.backoff:
            raise ValueError("`max_backoff` is less than `backoff`; raise or remove `max_backoff`")
        return self


class Scale(Section):
    """How the daemon scales a service with its backlog of tasks."""

    min: Size = optional("The fewest replicas. Default: 0.")
    max: Size = optional("The most replicas. Default: 8.")
    backlog_per_replica: Annotated[int, *int_range(1, 100_000)] = optional(
        "How many queued and running tasks call for one replica. Default: 4."
    )
    idle: Duration = optional(
        "How long the backlog must stay low before replicas are removed. Default: 5m."
    )

    @model_validator(mode="after")
    def _check_bounds(self) -> Scale:
        bounds = Scaling(**self.model_dump(exclude_unset=True))
        if bounds.max < max(bounds.min, 1):
            raise ValueError(f"`max` is {bounds.max}; it must be at least 1, and at least `min`")
        return self


class ServiceSettings(Section):
    """The `x-readyup` settings of a service."""

    # Each probe is validated separately, because pydantic's errors for a union are confusing.
    ready: Annotated[
        Any,
        BeforeValidator(
            as_list,
            json_schema_input_type=BareProbe
            | Probe
            | Annotated[list[BareProbe | Probe], Field(min_length=1)],
        ),
    ] = optional(
        "The probe that decides when a replica is ready, or a list that must all pass. Default: "
        "chosen from the service."
    )
    timeout: Timeout = optional(
        "How long each replica may take to get ready. Default: the project's `timeout`."
    )
    job: Flag = optional(
        "The service is a job: it runs to its end, and must exit 0. Default: false."
    )
    rerun: Flag = optional(
        "Also run the job again when its read-only mounts change, or when a service that it waits "
        "for, or that waits for it, is replaced. Default: true."
    )
    check_mounts: Flag = optional(
        "Look for changed files in the service's bind mounts at each deploy. Default: true."
    )
    start_retries: Retries = optional(
        "How many times a replica that exits during a deploy is started again. Default: decided by"
        " its restart policy and the cause."
    )
    early_check: Flag = optional(
        "Run the health check sooner than the engine would, while a replica starts. Default: true."
    )
    settle: Duration = optional("How long the `running` probe waits. Default: 3s.")
    heartbeat_timeout: Timeout = optional(
        "How long a `status` report stays valid, and how long a replica that was ready may fail "
        "its probes. Default: 15s."
    )
    handler: Annotated[str, AfterValidator(_check_handler)] = optional(
        "The Python function that runs each task, as `module:callable`. It replaces the service's "
        "command."
    )
    python: Annotated[
        list[Text],
        Field(min_length=1),
        BeforeValidator(as_list, json_schema_input_type=str | list[str]),
    ] = optional("The command that starts Python for the handler. Default: python3.")
    tasks: Annotated[
        Tasks, BeforeValidator(_none_as_empty, json_schema_input_type=Tasks | None)
    ] = optional("How the service runs tasks.")
    calls_handlers: Flag = optional(
        "Let the service submit tasks to the handlers under its `depends_on`. Default: true."
    )
    scale: Annotated[
        Scale, BeforeValidator(_none_as_empty, json_schema_input_type=Scale | None)
    ] = optional("Let the daemon set the number of replicas from the backlog of tasks.")
    proxy: Annotated[
        Proxy | None, BeforeValidator(_expand_flag, json_schema_input_type=Flag | Proxy | None)
    ] = optional("Put a proxy in front of the replicas, so that an update drops no request.")
    verify: Flag = optional(
        "The service is a job that tests the new replicas of each deploy. Default: false."
    )
    canary: Annotated[
        Canary | None, BeforeValidator(_expand_flag, json_schema_input_type=Flag | Canary | None)
    ] = optional(
        "Send part of the traffic to new replicas first, and compare their errors with the old "
        "ones'."
    )
    schedule: ScheduleOrCron = optional(
        "When the daemon runs the service as a job, or submits a task to it. Text is a cron "
        "expression."
    )
    hosts: Hosts = optional(
        "On an SSH target, the hosts that the replicas may run on. Default: all."
    )
    instance_type: InstanceType = optional(
        "On EC2, give each replica its own instance of this type."
    )


class Store(Section):
    """The Redis or Valkey server that holds status reports and task queues."""

    image: str = optional(
        "The image of the store that readyup runs. Default: redis:8-alpine.", min_length=1
    )
    url: Annotated[str, url_validator("redis", "rediss")] = optional(
        "The `redis://` or `rediss://` URL of your own Redis or Valkey, to use instead."
    )

    @model_validator(mode="after")
    def _check_one_source(self) -> Store:
        if len(self.model_fields_set) != 1:
            raise ValueError("needs either `image` or `url`; give exactly one")
        return self


class Notify(Section):
    """A webhook that is called on failures."""

    url: Annotated[str, url_validator("http", "https")] = Field(
        description="The `http` or `https` URL to POST to."
    )
    headers: Headers = optional("Headers to send with the request.")


class ProjectSettings(Section):
    """The top-level `x-readyup` settings."""

    timeout: Timeout = optional(
        "How long each replica may take to get ready, from its own start. Default: 120s; more for "
        "jobs and slow health checks."
    )
    keep_revisions: Annotated[int, *int_range(2, 100)] = optional(
        "How many good revisions are kept for a rollback, with their images and copied files. "
        "Default: 10."
    )
    store: Store = optional("The Redis that holds status reports and tasks.")
    notify: Annotated[
        Notify,
        BeforeValidator(
            lambda value: {"url": value} if isinstance(value, str) else value,
            json_schema_input_type=Notify | str,
        ),
    ] = optional("The webhook that the daemon calls on failures. A URL alone is enough.")
    acme: Acme = optional("Where the certificates for `domains` come from.")
    variables: Variables = optional(
        "Values and secret references that fill `${...}` on every target."
    )
    targets: dict[str, Target] = optional(
        "The places to deploy to, by the name that `--target` takes."
    )
