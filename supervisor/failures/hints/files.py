"""Hints for a module, a file or a folder that the program cannot use."""

from __future__ import annotations

import re
import sys

from readyup.supervisor.failures.hints.finding import Finding
from readyup.supervisor.model.spec import Json, Service

_PATH = re.compile(r"""(?:^|[\s'"`(=])(/[\w.@+-][\w./@+-]{0,200})""")
_SECRETS = "/run/secrets/"
# Modules whose package on PyPI has another name.
_PACKAGES = {
    "yaml": "PyYAML",
    "dotenv": "python-dotenv",
    "PIL": "Pillow",
    "cv2": "opencv-python",
    "sklearn": "scikit-learn",
    "bs4": "beautifulsoup4",
    "jwt": "PyJWT",
    "faiss": "faiss-cpu",
    "psycopg2": "psycopg2-binary",
    "MySQLdb": "mysqlclient",
    "dateutil": "python-dateutil",
    "multipart": "python-multipart",
    "pkg_resources": "setuptools",
    "grpc": "grpcio",
}


def missing_python_module(finding: Finding) -> str:
    name = finding.name
    top = name.partition(".")[0]
    if name in _PACKAGES:
        return f"Install {_PACKAGES[name]} in the image."
    if top != name:
        return f"Check the import of {name}, and that the image has the right version of {top}."
    if name in sys.stdlib_module_names:
        return f"The image's Python has no {name}. Check which version of Python the program needs."
    return (
        f"Install the package that provides {name}. If it is your own module, "
        f"{_check_code(finding)}"
    )


def missing_node_module(finding: Finding) -> str:
    name = finding.name
    if "Did you mean" in finding.text:
        return ""
    if name.startswith(("/", ".", "file:")):
        return f"Check the path {name}, and that the file is built and copied into the image."
    package = "/".join(name.split("/")[: 2 if name.startswith("@") else 1])
    hint = f"Install {package} in the image, by listing it under `dependencies` in package.json."
    if mount := _code_mount(finding.context.service):
        hint += f" The mount at {mount['target']} hides the node_modules that the image has there."
    return hint


def missing_program_file(finding: Finding) -> str:
    return f"Check the path {finding.name} in its command, and {_check_code(finding, 'that ')}"


def file_not_found(finding: Finding) -> str:
    path, service = _path(finding), finding.context.service
    if path and "/" not in path and finding.mentions("_execute_child"):
        return f"Install {path} in the image."
    if not set(path) & set("/.") or finding.mentions("subprocess.py", "spawn "):
        return ""
    if path.startswith(_SECRETS):
        given = [it["target"] for it in service.config.get("secrets", [])]
        has = f" The service's secrets include {', '.join(given[:4])}." if given else ""
        return f"List {path.removeprefix(_SECRETS)} under the `secrets` of {service.name}.{has}"
    if mount := _mount_of(service, path):
        return f"Check that {path} exists in the mount at {mount['target']}."
    return f"Check the path {path}, and that the image or a mount provides it."


def is_a_directory(finding: Finding) -> str:
    binds = [it for it in finding.context.service.config.get("volumes", []) if it["type"] == "bind"]
    if path := _path(finding):
        binds = [it for it in binds if it["target"].endswith(path)]
    else:
        binds = [it for it in binds if "." in it["target"].rpartition("/")[2]]
    if len(binds) != 1:
        return ""
    (mount,) = binds
    return (
        f"The mount at {mount['target']} is a folder. Docker creates one if the source is missing, "
        "so check that the source is a file."
    )


def read_only(finding: Finding) -> str:
    path, service = _path(finding), finding.context.service
    mount = _mount_of(service, path)
    if mount and mount.get("read_only"):
        return f"The mount at {mount['target']} is read-only. Remove `ro`, or write elsewhere."
    where = f"for {path}" if path else "where it writes"
    fact = "It has `read_only: true`. " if service.config.get("read_only") else ""
    return f"{fact}Give it a volume or a tmpfs {where}."


def permission_denied(finding: Finding) -> str:
    path, service = _path(finding), finding.context.service
    if finding.context.exit_code == 126:
        return "Make that file executable with `chmod +x`."
    user = f"the user {service.config['user']}" if service.config.get("user") else "its user"
    if mount := _mount_of(service, path):
        return f"Give {user} access to {path}, which is in the mount at {mount['target']}."
    return f"Give {user} access to {path}." if path else ""


def _check_code(finding: Finding, start: str = "check that ") -> str:
    if mount := _code_mount(finding.context.service):
        return f"{start}it is in the folder that is mounted at {mount['target']}."
    return f"{start}it is copied into the image."


def _code_mount(service: Service) -> Json | None:
    """Return the bind mount that covers the working directory, if there is one."""
    folder = service.config.get("working_dir") or "/app"
    mount = _mount_of(service, f"{folder}/node_modules")
    return mount if mount and mount["type"] == "bind" else None


def _path(finding: Finding) -> str:
    if finding.name:
        return finding.name
    paths = _PATH.findall(finding.text.partition(", which led to")[0]) or _PATH.findall(
        finding.text
    )
    return str(paths[-1]).rstrip(".") if paths else ""


def _mount_of(service: Service, path: str) -> Json | None:
    mounts = service.config.get("volumes", [])
    around = [it for it in mounts if f"{path}/".startswith(f"{it['target'].rstrip('/')}/")]
    return max(around, key=lambda it: len(it["target"]), default=None) if path else None


def postgres_data_folder(finding: Finding) -> str:
    # Any other file there could be a database, which a new PGDATA would hide.
    if not any("contains a lost+found directory" in line for line in finding.context.log):
        return ""
    return (
        "The volume has a lost+found folder, which Postgres refuses. Add "
        f"PGDATA={finding.name.rstrip('/')}/pgdata to the service's `environment`."
    )
