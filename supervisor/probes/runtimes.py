"""Probes for the health endpoints of agent runtimes: AgentCore, LangGraph, A2A and MCP."""

from __future__ import annotations

import http.client
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from readyup.supervisor.probes.base import Probe, Result, Target
from readyup.supervisor.probes.network import (
    MAX_BODY_BYTES,
    NoResponseError,
    as_output,
    fetch,
    parse_json,
    read_body,
    request,
    request_following_redirects,
    status_hint,
)
from readyup.supervisor.util.log import ignoring

_MCP_CURRENT = "2026-07-28"
_MCP_WITH_SESSIONS = "2025-11-25"
_MCP_HEADERS = {"content-type": "application/json", "accept": "application/json, text/event-stream"}
_MCP_CLIENT = {"name": "readyup", "version": "1"}


@dataclass(frozen=True)
class _JsonProbe(Probe):
    """Base class of the probes that send a GET and check the JSON object in the response."""

    port: int
    path: str
    headers: Mapping[str, str] = field(default_factory=dict, repr=False, hash=False)

    def check(self, target: Target) -> Result:
        return self._get(target, self.path)

    def _get(self, target: Target, path: str) -> Result:
        try:
            headers = {"accept": "application/json", **self.headers}
            status, body = fetch(target, self.port, path, headers)
        except NoResponseError as failure:
            return failure.result
        document = parse_json(body)
        if status == 200 and isinstance(document, dict) and self.accepts(document):
            return Result(True)
        how = f"answered {status}" if status != 200 else "returned an unexpected body"
        detail = f"{self}: GET {path} {how}"
        return Result(False, detail, hint=status_hint(status, self.headers), output=as_output(body))

    def accepts(self, document: dict[str, Any]) -> bool:
        raise NotImplementedError

    def __str__(self) -> str:
        return f"{type(self).__name__.lower()} {self.port}"


@dataclass(frozen=True)
class AgentCore(_JsonProbe):
    """Passes if a Bedrock AgentCore app reports `Healthy` or `HealthyBusy`."""

    port: int = 8080
    path: str = "/ping"

    def accepts(self, document: dict[str, Any]) -> bool:
        return document.get("status") in ("Healthy", "HealthyBusy")


@dataclass(frozen=True)
class LangGraph(_JsonProbe):
    """Passes if a LangGraph server reports `ok`."""

    port: int = 8000
    path: str = "/ok"

    def accepts(self, document: dict[str, Any]) -> bool:
        return document.get("ok") is True


@dataclass(frozen=True)
class A2a(_JsonProbe):
    """Passes if an A2A agent serves its agent card."""

    port: int = 8000
    path: str = "/.well-known/agent-card.json"

    def check(self, target: Target) -> Result:
        result = self._get(target, self.path)
        if result.ok or self.path != A2a.path:
            return result
        # The card's path before version 0.3 of the protocol.
        older = self._get(target, "/.well-known/agent.json")
        return older if older.ok else result

    def accepts(self, document: dict[str, Any]) -> bool:
        described = {"capabilities", "skills", "url", "supportedInterfaces"} & document.keys()
        return isinstance(document.get("name"), str) and bool(described)


@dataclass(frozen=True)
class Mcp(Probe):
    """Passes if an MCP server answers `server/discover` or, if it is older, `initialize`."""

    port: int = 8000
    path: str = "/mcp"
    headers: Mapping[str, str] = field(default_factory=dict, repr=False, hash=False)

    def check(self, target: Target) -> Result:
        meta = {
            "io.modelcontextprotocol/protocolVersion": _MCP_CURRENT,
            "io.modelcontextprotocol/clientCapabilities": {},
            "io.modelcontextprotocol/clientInfo": _MCP_CLIENT,
        }
        discover_headers = {"mcp-protocol-version": _MCP_CURRENT, "mcp-method": "server/discover"}
        initialize_params = {
            "protocolVersion": _MCP_WITH_SESSIONS,
            "capabilities": {},
            "clientInfo": _MCP_CLIENT,
        }
        known = target.memory(self, set[str])
        try:
            if "initialize" not in known:
                _, answer = self._call(target, "server/discover", {"_meta": meta}, discover_headers)
                if _result_has(answer, "supportedVersions"):
                    return Result(True)
            status, answer = self._call(target, "initialize", initialize_params, {})
        except NoResponseError as failure:
            return failure.result
        if _result_has(answer, "protocolVersion"):
            known.add("initialize")
            return Result(True)
        detail = f"{self}: POST {self.path} answered {status} with no MCP result"
        hint = status_hint(status, self.headers)
        return Result(False, detail, hint=hint, output=as_output(answer))

    def _call(
        self, target: Target, method: str, params: object, headers: dict[str, str]
    ) -> tuple[int, bytes]:
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        sent = {**_MCP_HEADERS, **self.headers, **headers}
        with request_following_redirects(
            target, self.port, self.path, method="POST", headers=sent, body=body
        ) as (response, path):
            answer = _read_rpc_response(response)
        if session := response.getheader("mcp-session-id"):
            # Delete the session, or each attempt would leave one in the server's memory.
            sent = {**self.headers, "mcp-session-id": session}
            with (
                ignoring(NoResponseError, ValueError),
                request(target, self.port, path, method="DELETE", headers=sent),
            ):
                pass
        return response.status, answer

    def __str__(self) -> str:
        return f"mcp {self.port}"


def _read_rpc_response(response: http.client.HTTPResponse) -> bytes:
    """Return the JSON-RPC answer, from a plain body or from an event stream that may stay open."""
    if "text/event-stream" not in response.getheader("content-type", ""):
        return read_body(response, is_error=response.status != 200)
    data, budget = b"", MAX_BODY_BYTES
    while budget > 0 and (line := response.readline(budget)):
        budget -= len(line)
        if line.startswith(b"data:"):
            data += line[5:]
        elif not line.strip():
            if isinstance(message := parse_json(data), dict) and message.get("id") == 1:
                break
            data = b""
    return data


def _result_has(answer: bytes, key: str) -> bool:
    message = parse_json(answer)
    result = message.get("result") if isinstance(message, dict) else None
    return isinstance(result, dict) and key in result
