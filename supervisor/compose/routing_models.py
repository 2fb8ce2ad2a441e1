"""Pydantic models of the keys `proxy`, `canary` and `acme`."""

from __future__ import annotations

import ipaddress
import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from readyup.supervisor.compose.settings_values import (
    Duration,
    Flag,
    Port,
    Section,
    Timeout,
    as_list,
    int_range,
    matching,
    optional,
    url_validator,
)

_DOMAIN_LABEL = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")
_MAX_DOMAIN_LENGTH = 253


def _normalise_domain(domain: str) -> str:
    # Some letters outside ASCII become ASCII ones in lower case.
    name = domain.lower().removesuffix(".") if domain.isascii() else ""
    if len(name) > _MAX_DOMAIN_LENGTH or not all(map(_DOMAIN_LABEL.fullmatch, name.split("."))):
        raise ValueError(
            "is not a domain; write it like api.example.com, in ASCII, with no scheme, port or *"
        )
    return name


def _normalise_network(text: str) -> str:
    try:
        # Python accepts any text after a % as the zone of an IPv6 address.
        return str(ipaddress.ip_network("" if "%" in text else text, strict=False))
    except ValueError:
        raise ValueError("is not an address or a network; write it like 10.0.0.0/8") from None


Domains = Annotated[
    list[Annotated[str, AfterValidator(_normalise_domain)]],
    Field(min_length=1, max_length=100),
    BeforeValidator(as_list, json_schema_input_type=str | list[str]),
]
Networks = Annotated[
    list[Annotated[str, AfterValidator(_normalise_network)]],
    Field(max_length=1000),
    BeforeValidator(as_list, json_schema_input_type=str | list[str]),
]
HeaderName = Annotated[
    str, matching(r"[A-Za-z][A-Za-z0-9-]{0,99}", "a header name", "Mcp-Session-Id")
]


class Proxy(Section):
    """The proxy in front of a service's replicas."""

    protocol: Literal["http", "h2", "tcp"] = optional(
        "What the replicas speak. `h2` is HTTP/2 without TLS, as gRPC uses. Default: `http` for a "
        "port with an HTTP probe, or else `tcp`."
    )
    drain: Duration = optional(
        "How long an old replica may take to finish its requests, streams and sessions. Default: "
        "1h."
    )
    hold: Duration = optional("How long a request waits when no replica is ready. Default: 0s.")
    session_header: HeaderName = optional(
        "The header that keeps a session on its replica. Default: `Mcp-Session-Id` with an `mcp` "
        "probe."
    )
    proxy_protocol: Flag = optional(
        "Send the client's address by the PROXY protocol, version 2. Default: false."
    )
    trusted_proxies: Networks = optional(
        "The addresses or networks of load balancers whose X-Forwarded headers are passed on."
    )
    domains: Domains = optional("The domains to serve on ports 80 and 443, up to 100.")
    port: Port = optional(
        "The container port that the domains lead to. Default: the HTTP probe's, or else the first."
    )
    certificate: str = optional(
        "A PEM file with your own certificate chain, to use instead of ACME.", min_length=1
    )
    key: str = optional("A PEM file with the certificate's private key.", min_length=1)

    @model_validator(mode="after")
    def _check_combination(self) -> Proxy:
        given = self.model_fields_set
        if self.protocol == "tcp":
            for key in sorted(given & {"domains", "session_header", "trusted_proxies"}):
                raise ValueError(f"`{key}` needs HTTP; remove either it or `protocol: tcp`")
        if ("certificate" in given) != ("key" in given):
            raise ValueError("`certificate` and `key` must be set together; set both")
        if "domains" not in given:
            for key in sorted(given & {"certificate", "port"}):
                raise ValueError(
                    f"`{key}` applies only to `domains`; add `domains`, or remove `{key}`"
                )
        return self


class Canary(Section):
    """How new replicas are compared with the old ones before they get all the traffic."""

    weight: Annotated[int, *int_range(1, 99)] = optional(
        "The percentage of requests or tasks that go to the new replicas. Default: 10."
    )
    requests: Annotated[int, *int_range(1, 1_000_000)] = optional(
        "How many requests or tasks the new replicas must finish. Default: 50."
    )
    timeout: Timeout = optional("How long to wait for that many. Default: 10m.")
    inconclusive: Literal["promote", "fail"] = optional(
        "What happens if there was too little traffic by the timeout. Default: promote."
    )


class Acme(Section):
    """The certificate authority that issues the certificates of `domains`."""

    email: Annotated[str, matching(r"[\w.%+-]+@[\w.-]+", "an address", "ops@example.com")] = (
        optional("The contact address of the account.")
    )
    directory: Annotated[str, url_validator("https")] = optional(
        "The URL of the ACME directory. Default: Let's Encrypt."
    )
    ca: str = optional("A PEM file with the root certificates to trust for that URL.", min_length=1)
