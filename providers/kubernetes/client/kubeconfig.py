"""Finds the cluster, the user and the namespace as kubectl does."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

import yaml

from readyup.supervisor.errors import ConfigError
from readyup.supervisor.model.spec import Json
from readyup.supervisor.util.text import listed

_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_PATH_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


@dataclass(frozen=True)
class Access:
    """A kubeconfig context with its cluster and user entries, whose paths are made absolute."""

    context: str
    cluster: Json
    user: Json = field(repr=False)
    namespace: str = "default"

    @property
    def server(self) -> str:
        return str(self.cluster["server"]).rstrip("/")


def find_access(
    kubeconfig: str | None, context: str | None, environ: Mapping[str, str] = os.environ
) -> Access:
    named = kubeconfig or environ.get("KUBECONFIG") or os.path.expanduser("~/.kube/config")
    paths = [kubeconfig] if kubeconfig else list(filter(None, named.split(os.pathsep)))
    present = [Path(path).absolute() for path in paths if os.path.exists(path)]
    if present:
        return _load_context(present, context)
    if not (kubeconfig or context) and "KUBERNETES_SERVICE_HOST" in environ:
        return _in_cluster(environ)
    raise ConfigError(
        f"There is no kubeconfig at {named}. Set KUBECONFIG, or `kubeconfig` in the target."
    )


def _load_context(paths: list[Path], name: str | None) -> Access:
    entries: dict[str, dict[str, Json]] = {"context": {}, "cluster": {}, "user": {}}
    for path in paths:
        try:
            document = yaml.safe_load(path.read_bytes()) or {}
            name = name or document.get("current-context")
            for kind, known in entries.items():
                # If several files define a name, the first one wins.
                for entry in document.get(f"{kind}s") or ():
                    known.setdefault(
                        entry["name"], _with_absolute_paths(entry.get(kind) or {}, path.parent)
                    )
        except OSError as error:
            raise ConfigError(f"Cannot read the kubeconfig {path}: {error.strerror}.") from None
        except (yaml.YAMLError, LookupError, TypeError, AttributeError):
            # The parser's error message would quote the file, which holds credentials.
            raise ConfigError(
                f"{path} is not a kubeconfig; `kubectl config view` says why."
            ) from None
    where = listed(map(str, paths))
    if not isinstance(name, str) or name not in entries["context"]:
        problem = f"no context {name!r}" if name else "no current context"
        available = listed(sorted(map(str, entries["context"]))) or "none"
        raise ConfigError(
            f"{where} has {problem}. Set `context` in the target. Available contexts: {available}."
        )
    context = entries["context"][name]
    cluster = entries["cluster"].get(context.get("cluster", ""), {})
    if urlsplit(str(cluster.get("server", ""))).scheme not in ("http", "https"):
        raise ConfigError(f"In {where}, the context {name} has no cluster with a `server` URL.")
    if context.get("user") and context["user"] not in entries["user"]:
        raise ConfigError(
            f"{where} has no user {context['user']!r}, which the context {name} refers to."
        )
    user = entries["user"].get(context.get("user", ""), {})
    return Access(name, cluster, user, context.get("namespace") or "default")


def _with_absolute_paths(entry: Json, folder: Path) -> Json:
    entry = entry | {key: str(folder / entry[key]) for key in _PATH_KEYS if entry.get(key)}
    if os.sep in (entry.get("exec") or {}).get("command", ""):
        entry["exec"] = entry["exec"] | {"command": str(folder / entry["exec"]["command"])}
    return entry


def _in_cluster(environ: Mapping[str, str]) -> Access:
    host, port = environ["KUBERNETES_SERVICE_HOST"], environ.get("KUBERNETES_SERVICE_PORT", "443")
    try:
        namespace = (_SERVICE_ACCOUNT / "namespace").read_text().strip()
    except OSError:
        raise ConfigError(
            "There is no kubeconfig, and this pod has no service account token. Set KUBECONFIG."
        ) from None
    cluster = {
        "server": f"https://{f'[{host}]' if ':' in host else host}:{port}",
        "certificate-authority": str(_SERVICE_ACCOUNT / "ca.crt"),
    }
    return Access("in-cluster", cluster, {"tokenFile": str(_SERVICE_ACCOUNT / "token")}, namespace)
