"""Hints for a variable that is missing, and for credentials that were rejected."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable

from readyup.supervisor.failures.context import FailureContext
from readyup.supervisor.failures.hints.addresses import address_in, addresses_in, names_of
from readyup.supervisor.failures.hints.finding import Finding
from readyup.supervisor.util.masking import is_secret, url_passwords_in
from readyup.supervisor.util.text import listed

_NAME = re.compile(r"(?<![\w./-])[A-Z][A-Z0-9]{0,40}(?:_{1,2}[A-Z0-9]{1,40}){1,8}(?![\w/])")
_READ = re.compile(
    r"""(?:process\.env\.|(?i:getenv|environ\.get|ENV\.fetch)\(["']|(?:environ|ENV|env)\[["'])"""
    r"([A-Z][A-Z0-9_]{2,80})"
)
_REQUIRED_FIELD = re.compile(r"(\w{1,80}): [Ff]ield required")
_SYNONYMS = {"URI": "URL", "DSN": "URL", "DB": "DATABASE", "PASS": "PASSWORD", "PWD": "PASSWORD"}
_MIN_SIMILARITY = 0.87
_MAX_NAMES = 4
_PASSWORD_NAME = re.compile(r"PASS|PWD")
_PASSWORD_IN_VALUE = re.compile(r"://[^\s:/@]{0,256}:([^\s/]{1,1024})@|(?i:password)=([^\s;&]+)")
# Words that do not tell one service's key from another's.
_COMMON_WORDS = frozenset({"API", "KEY", "TOKEN", "SECRET", "AUTH", "ACCESS", "ID", "APP"})
_OWN_SECRET = re.compile(r"SECRET_KEY|JWT|SESSION|COOKIE|SIGNING|ENCRYPTION|PASS|PWD|_FILE$")


def missing_variable(finding: Finding) -> str:
    context = finding.context
    if finding.name and _has_value(context, finding.name):
        return ""
    names = [*dict.fromkeys(filter(None, [finding.name, *_NAME.findall(finding.text)]))]
    unset = [it for it in names if not (_has_value(context, it) or it.startswith("ERR_"))]
    # Some messages list alternatives. The project may show which of them was meant.
    known = (_where_it_is(context, name) for name in unset[:_MAX_NAMES])
    return next(filter(None, known), "") or (_set(context, unset[0]) if unset else "")


def missing_key(finding: Finding) -> str:
    """The key of any dictionary can be missing, so this needs a sign that it is a variable."""
    if finding.mentions("environ", "<frozen os>", "env.fetch", "'fetch'", "`fetch'"):
        return missing_variable(finding._replace(text=""))
    has_value = _has_value(finding.context, finding.name)
    return "" if has_value else _where_it_is(finding.context, finding.name)


def missing_setting(finding: Finding) -> str:
    """A pydantic settings class reads each field from the variable of the same name."""
    if not finding.mentions("settings"):
        return ""
    names = [it.upper() for it in _REQUIRED_FIELD.findall(finding.text)][:_MAX_NAMES]
    if any(_has_value(finding.context, name) for name in names):
        return "Check the `env_prefix` of the settings class against the variables' names."
    if not names:
        return ""
    for name in names:
        if known := _where_it_is(finding.context, name):
            others = [it for it in names if it != name]
            return f"{known} It also needs {listed(others)}." if others else known
    return f"{_set(finding.context, listed(names))} Add the class's `env_prefix`, if it has one."


def unset_value(finding: Finding) -> str:
    """The source lines in a stack trace can show that a missing value came from a variable."""
    read = _READ.findall("\n".join(finding.lines))
    unset = [it for it in read if not _has_value(finding.context, it)]
    return missing_variable(finding._replace(name=unset[-1], text="")) if unset else ""


def invalid_value(finding: Finding) -> str:
    if finding.mentions("url", "port could not") and (hint := unescaped_password(finding)):
        return hint
    variables = finding.context.variables
    words = {it.upper() for it in re.findall(r'\w{3,80}(?=[:"])', finding.text)}
    named = {*_NAME.findall(finding.text), *_READ.findall("\n".join(finding.lines)), *words}
    quoted = set(re.findall(r"""['"]([^'"]{1,200})['"]""", finding.text))
    found = [it for it, value in variables.items() if value in quoted]
    found = found or [it for it in variables if it in named]
    return f"Check the value of {listed(found[:_MAX_NAMES])}." if found else ""


def unescaped_password(finding: Finding) -> str:
    for name, value in finding.context.variables.items():
        if any(set(it) & set("@/#?") for it in url_passwords_in(value)):
            return (
                f"The password in {name} has a character that is reserved in URLs. Percent-encode "
                "it."
            )
    return ""


def rejected_key(finding: Finding) -> str:
    context = finding.context
    variables = context.variables
    keys = [it for it in variables if is_secret(it, "x") and not _OWN_SECRET.search(it)]
    # The error names its library or its server, as in `openai.AuthenticationError`.
    for text in (finding.text, "\n".join(finding.lines)):
        words = set(re.findall(r"[A-Z]+", text.upper())) - _COMMON_WORDS
        if named := [it for it in keys if words & set(it.upper().split("_"))]:
            keys = named
            break
    else:
        # A public API that no variable is named after may have its key somewhere else.
        address = address_in(finding.text)
        hosts = {it.host for it in addresses_in(variables)}
        if address and "." in address.host and not (address.is_numeric or address.host in hosts):
            keys = [it for it in keys if set(it.upper().split("_")) <= _COMMON_WORDS]
    if not keys or len(keys) > _MAX_NAMES:
        return ""
    if len(keys) == 1 and not variables[keys[0]]:
        return _where_it_is(context, keys[0])
    hint = f"The server rejected the API key. Check {' or '.join(keys)}."
    if padded := [it for it in keys if variables[it] != variables[it].strip(" \t\r\n'\"")]:
        hint += f" The value of {padded[0]} starts or ends with a quote or a space."
    return hint


def rejected_password(finding: Finding) -> str:
    context = finding.context
    own, servers = _passwords(context.variables), context.other_services
    address = address_in(finding.text)
    configured = [*addresses_in(context.variables)]
    if address and (same := [it for it in configured if address.port in (0, it.port)]):
        configured = same
    hosts = {it.host for it in configured}
    # A URL of another server has nothing to do with this error.
    elsewhere = {it.variable for it in addresses_in(context.variables) if it.host not in hosts}
    own = {name: value for name, value in own.items() if name not in elsewhere}
    servers = [it for it in servers if names_of(it) & hosts] or servers
    where = f" in {' or '.join([*own][:_MAX_NAMES])}" if own else " that it sends"
    if len(servers) != 1:
        return f"Check the user and the password{where}."
    server = servers[0]
    theirs = _passwords(server.config.get("environment") or {})
    if own and theirs and not set(own.values()) & set(theirs.values()):
        return f"The password{where} differs from {next(iter(theirs))} of {server.name}."
    hint = f"Check the user and the password{where} against those of {server.name}."
    if own and theirs and server.writable_mounts:
        hint += (
            " A database keeps the user and password that were set when its volume was first "
            "created."
        )
    return hint


def _passwords(variables: dict[str, str]) -> dict[str, str]:
    found = {}
    for name, value in variables.items():
        if match := _PASSWORD_IN_VALUE.search(value or ""):
            found[name] = match[1] or match[2]
        elif value and _PASSWORD_NAME.search(name.upper()) and not name.endswith("_FILE"):
            found[name] = value
    return found


def _has_value(context: FailureContext, name: str) -> bool:
    actual = context.replica.environment if context.replica else {}
    return bool(context.variables.get(name) or actual.get(name))


def _set(context: FailureContext, name: str) -> str:
    files = context.spec.env_files.get(context.service.name)
    if files:
        return f"Set {name} in {files[-1]}."
    return f"Set {name} under the `environment` of {context.service.name}."


def _where_it_is(context: FailureContext, name: str) -> str:
    """Return a hint if the project has the variable somewhere, or has one with a similar name."""
    service, files = context.service.name, context.env_files()
    holder = next((file for file, names in files.items() if name in names), "")
    if similar := _similar(name, (it for it, value in context.variables.items() if value)):
        return f"The program needs {name}, and {service} has {similar}. Check the spelling."
    if holder and name not in context.variables:
        return (
            f"{name} is in {holder}, but {service} does not get it. "
            f"Add `env_file: {holder}`, or list {name} under `environment`."
        )
    for file, names in files.items():
        if not holder and (similar := _similar(name, names)):
            return f"The program needs {name}, and {file} has {similar}. Check the spelling."
    if name in context.variables:
        source = (
            f" It is set in {holder}, so check what the Compose file assigns to it."
            if holder
            else ""
        )
        return f"{name} is empty in {service}.{source or ' Give it a value, for example in .env.'}"
    for other in context.other_services:
        if (other.config.get("environment") or {}).get(name):
            return f"{name} is set for {other.name}, but not for {service}. Set it for both."
    if name in context.shell:
        return f"{name} is set in your shell only. List it under the `environment` of {service}."
    return ""


def _similar(name: str, candidates: Iterable[str]) -> str:
    words = _words(name)
    for candidate in sorted(candidates):
        other = _words(candidate)
        fewer, more = sorted((set(words), set(other)), key=len)
        is_part = len(fewer) > 1 and fewer <= more and len(more - fewer) == 1
        matcher = difflib.SequenceMatcher(None, "".join(words), "".join(other))
        is_close = matcher.quick_ratio() >= _MIN_SIMILARITY and (
            matcher.ratio() >= _MIN_SIMILARITY or sorted("".join(words)) == sorted("".join(other))
        )
        if candidate != name and (is_close or (is_part and more - fewer <= _COMMON_WORDS)):
            return candidate
    return ""


def _words(name: str) -> list[str]:
    return [_SYNONYMS.get(word, word) for word in name[:100].upper().split("_") if word]
