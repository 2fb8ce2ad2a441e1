"""Turns a service's `build` into a `docker build` command line."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from readyup.providers.docker.translate.common import Entry
from readyup.providers.docker.translate.resources import soft_and_hard
from readyup.supervisor.compose.short_syntax import is_remote
from readyup.supervisor.errors import ConfigError

_BUILDKIT_ONLY = (
    "additional_contexts",
    "cache_to",
    "entitlements",
    "no_cache_filter",
    "privileged",
    "secrets",
    "ssh",
)
_BOOLEAN_FLAGS = {"no_cache": "--no-cache", "pull": "--pull"}
_SINGLE_VALUE_FLAGS = {
    "isolation": "--isolation",
    "network": "--network",
    "shm_size": "--shm-size",
    "target": "--target",
}
_REPEATED_FLAGS = {
    "cache_from": "--cache-from",
    "cache_to": "--cache-to",
    "entitlements": "--allow",
    "no_cache_filter": "--no-cache-filter",
    "ssh": "--ssh",
    "tags": "--tag",
}
# Variables that affect the docker CLI, its plugins, its credential helpers or their loaders.
_AFFECTS_THE_CLI = re.compile(
    r"PATH|HOME|USER|LOGNAME|SHELL|PWD|TERM|TMPDIR|TMP|TEMP|LANG|TZ|NO_COLOR|DEBUG|EXPERIMENTAL"
    r"|ENV|IFS|DISPLAY|KUBECONFIG|GNUPGHOME|SOURCE_DATE_EPOCH|.*_PROXY|GO[A-Z]+"
    r"|PYTHON(?:PATH|HOME)|PASSWORD_STORE_.*"
    r"|(?:DOCKER|BUILDX|BUILDKIT|LD|DYLD|XDG|SSH|SSL|GIT|LC|OTEL|DBUS|BASH|AWS|CLOUDSDK|AZURE)_.*"
    r"|GOOGLE_APPLICATION_CREDENTIALS|READYUP_BUILD_.*",
    re.IGNORECASE,
)
_SECRET_NAME = re.compile(r"(?:_KEY|_TOKEN|_SECRET|_PASSWORD)$", re.IGNORECASE)


@dataclass(frozen=True)
class BuildCommand:
    """A `docker build` command to run.

    `argv` holds the arguments after the docker binary, and `env` is added to its environment.
    """

    argv: list[str]
    env: dict[str, str] = field(repr=False)
    stdin: bytes | None = field(repr=False)


def build_command(
    service: Entry,
    model: Entry,
    *,
    tag: str,
    buildkit: bool,
    contents: Mapping[str, str],
    images: Mapping[str, str],
) -> BuildCommand:
    """Return the command that builds a service's image.

    `images` gives the tag of each service that `additional_contexts` names.
    """
    build = service["build"]
    if not buildkit:
        _refuse_buildkit_keys(build)
    env: dict[str, str] = {}
    argv = [
        "build",
        f"--tag={tag}",
        *_dockerfile(build),
        *_platform(service),
        *_options(build, buildkit),
        *_contexts(build, images),
        *_arguments(build, env),
        *_secrets(build, model, contents, env),
        build.get("context", "."),
    ]
    inline = build.get("dockerfile_inline")
    return BuildCommand(argv, env, inline.encode() if inline else None)


def build_key(service: Entry) -> str:
    """Return a text that is equal for services whose builds differ at most in their tags."""
    build = {key: it for key, it in service["build"].items() if key not in ("tags", "platforms")}
    if not is_remote(context := build.get("context", ".")):
        dockerfile = os.path.join(context, build.get("dockerfile", "Dockerfile"))
        build |= {"context": os.path.normpath(context), "dockerfile": os.path.normpath(dockerfile)}
    return json.dumps([build, *_platform(service)], sort_keys=True)


def _refuse_buildkit_keys(build: Entry) -> None:
    keys = [key for key in _BUILDKIT_ONLY if key in build]
    keys += [key for key in ("provenance", "sbom") if build.get(key, "false") != "false"]
    if keys:
        raise ConfigError(
            f"{', '.join(f'build.{key}' for key in keys)}: this needs BuildKit, which the docker "
            "CLI on this machine does not have; install the docker-buildx plugin"
        )


def _dockerfile(build: Entry) -> Iterator[str]:
    name, context = build.get("dockerfile", "Dockerfile"), build.get("context", ".")
    if "dockerfile_inline" in build:
        yield "--file=-"
    elif name != "Dockerfile":  # Without --file, the CLI also finds a lower-case `dockerfile`.
        yield f"--file={name if is_remote(context) else os.path.join(context, name)}"


def _platform(service: Entry) -> Iterator[str]:
    # An engine runs one platform. If several are listed, only the engine's own is built.
    listed = service["build"].get("platforms", ())
    if platform := service.get("platform") or (listed[0] if len(listed) == 1 else None):
        yield f"--platform={platform}"


def _options(build: Entry, buildkit: bool) -> Iterator[str]:
    yield from (flag for key, flag in _BOOLEAN_FLAGS.items() if build.get(key))
    yield from (f"{flag}={build[key]}" for key, flag in _SINGLE_VALUE_FLAGS.items() if key in build)
    yield from (
        f"{flag}={item}" for key, flag in _REPEATED_FLAGS.items() for item in build.get(key, ())
    )
    yield from (f"--label={name}={value}" for name, value in build.get("labels", {}).items())
    yield from (f"--add-host={host.replace('=', ':', 1)}" for host in build.get("extra_hosts", ()))
    for name, limit in build.get("ulimits", {}).items():
        soft, hard = soft_and_hard(limit)
        yield f"--ulimit={name}={soft}:{hard}"
    if build.get("privileged"):
        yield "--allow=security.insecure"
    if buildkit:
        yield from (f"--{key}={build[key]}" for key in ("provenance", "sbom") if key in build)
    else:
        yield "--force-rm"  # The classic builder would leave a failed step's container behind.


def _contexts(build: Entry, images: Mapping[str, str]) -> Iterator[str]:
    for name, context in build.get("additional_contexts", {}).items():
        if context.startswith("service:"):
            service = context.removeprefix("service:")
            if service not in images:
                raise ConfigError(
                    f"build.additional_contexts.{name} needs the image of {service}, "
                    "which is not built; deploy that service too"
                )
            context = f"docker-image://{images[service]}"
        yield f"--build-context={name}={context}"


def _arguments(build: Entry, env: dict[str, str]) -> Iterator[str]:
    """Yield the --build-arg flags, and add their values to `env` where possible.

    Other users of the machine can list a command line, but not its environment. A variable that
    would affect the CLI itself has to stay on the command line.
    """
    for name, value in build.get("args", {}).items():
        affects_cli = _AFFECTS_THE_CLI.fullmatch(name) and not _is_plain_secret(name)
        if affects_cli or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            yield f"--build-arg={name}={value}"
        else:
            env[name] = value
            yield f"--build-arg={name}"


def _is_plain_secret(name: str) -> bool:
    """Return whether a name is a secret that only looks like a CLI setting, such as GIT_TOKEN.

    Cloud credentials do not count, because a credential helper would use them.
    """
    return name.upper().startswith(("GIT_", "SSH_", "AZURE_OPENAI_")) and bool(
        _SECRET_NAME.search(name) and not name.upper().startswith("GIT_SSL_")
    )


def _secrets(
    build: Entry, model: Entry, contents: Mapping[str, str], env: dict[str, str]
) -> Iterator[str]:
    for index, reference in enumerate(build.get("secrets", ())):
        key = reference["source"]
        if path := model["secrets"][key].get("file"):
            source = f"src={path}"
        elif f"secrets/{key}" in contents:
            variable = f"READYUP_BUILD_SECRET_{index}"
            env[variable] = contents[f"secrets/{key}"]
            source = f"env={variable}"
        else:
            raise ConfigError(f"secrets.{key} has no value; give it a file or set its variable")
        yield f"--secret={_quote_csv('id=' + reference.get('target', key))},{_quote_csv(source)}"


def _quote_csv(value: str) -> str:
    return '"' + value.replace('"', '""') + '"' if "," in value or '"' in value else value
