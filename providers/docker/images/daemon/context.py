"""Writes the build context of the daemon's image.

The Dockerfile runs nothing, so any engine can build it for any CPU.
"""

from __future__ import annotations

import io
import marshal
import os
import shutil
import sys
import tarfile
import threading
import warnings
from collections.abc import Iterable, Mapping
from importlib import metadata
from importlib.util import MAGIC_NUMBER, source_hash
from pathlib import Path, PurePosixPath

from readyup.providers.docker.images.daemon import dependencies
from readyup.providers.docker.images.daemon.base import BASE_IMAGE_VARIABLE, Base, find_base
from readyup.providers.docker.images.daemon.cache import cache_directory, cached_folder
from readyup.providers.docker.images.daemon.wheels import WheelFetcher
from readyup.supervisor.errors import ImageError, Interrupted
from readyup.supervisor.events import Emit, Progress
from readyup.supervisor.util.log import ignoring

# Raise it when the same packages would give another archive.
_ARCHIVE_FORMAT = 1
_LIBRARIES = "/opt/readyup/lib"
_APP = "/opt/readyup/app"
_COMMAND = "/opt/readyup/bin/readyup"
# Python uses such a file without looking at its source.
_UNCHECKED_HASH = (1).to_bytes(4, "little")

# glibc would give each thread a heap of its own, and the daemon has a thread for each replica.
_DOCKERFILE = f"""\
FROM {{image}}
ADD dependencies.tar /
ENV PYTHONPATH={_APP}:{_LIBRARIES} PATH={PurePosixPath(_COMMAND).parent}:$PATH \\
    PYTHONUNBUFFERED=1 PYTHONDONTWRITEBYTECODE=1 MALLOC_ARENA_MAX=2
ENTRYPOINT ["python3", "{_COMMAND}"]
ADD readyup.tar /
"""

# Most compiled packages are imported late. Without this check, a daemon on the wrong base would
# seem to work until it has to renew a certificate.
_LAUNCHER = """\
#!/usr/bin/env python3
import os
import sys

try:
    glibc = int(os.confstr("CS_GNU_LIBC_VERSION").split(".")[1])
except (AttributeError, OSError, ValueError):
    glibc = 0
if sys.version_info[:2] != {python} or glibc < {glibc}:
    libc = "glibc 2.%d" % glibc if glibc else "musl"
    found = "Python %d.%d with %s" % (sys.version_info[0], sys.version_info[1], libc)
    print({complaint!r} % found, file=sys.stderr)
    sys.exit(2)
if not os.path.exists("/etc/ssl/certs/ca-certificates.crt"):
    os.environ.setdefault("SSL_CERT_FILE", "{libraries}/certifi/cacert.pem")

from readyup.cli import main

main()
"""


def prepare_context(
    service: str,
    platform: str,
    own_files: Mapping[str, bytes],
    version: str,
    emit: Emit,
    cancel: threading.Event,
) -> Path:
    """Return the folder of the build context. Its name is a hash of what it is made from."""
    base = find_base(platform)
    readyup = metadata.distribution("readyup")
    try:
        fetcher = WheelFetcher(service, base, emit, cancel)
        packages = dependencies.choose_packages(readyup, _installed, base, fetcher.fetch)
        libraries = _archive_of_packages(service, packages, base, emit, cancel)
        dockerfile = _DOCKERFILE.format(image=base.image)
        launcher = _launcher(base, dependencies.needed_glibc(packages.values()))

        def fill(folder: Path) -> None:
            (folder / "Dockerfile").write_text(dockerfile)
            _link_or_copy(libraries, folder / libraries.name)
            files = {f"{_APP}/{name}": content for name, content in own_files.items()}
            files[f"{_APP}/readyup-{readyup.version}.dist-info/METADATA"] = (
                f"Metadata-Version: 2.1\nName: readyup\nVersion: {readyup.version}\n".encode()
            )
            files[_COMMAND] = launcher.encode()
            _write_archive(folder / "readyup.tar", files.items(), base, cancel)

        inputs = [platform, dockerfile, launcher, libraries.parent.name, version]
        return cached_folder("contexts", inputs, fill)
    except OSError as error:
        hint = (
            f"Check that {cache_directory()} can be written and has space, or set XDG_CACHE_HOME. "
            "If a package's file is missing, reinstall readyup."
        )
        raise ImageError(service, f"its image could not be prepared: {error}", hint) from error


def _installed(name: str) -> metadata.Distribution | None:
    return next(iter(metadata.distributions(name=name)), None)


def _launcher(base: Base, glibc: int) -> str:
    needed = f"Python {base.python_version}" + (f" with glibc 2.{glibc} or later" if glibc else "")
    complaint = (
        f"The daemon's image was built for {needed}, but its base {base.image} has %s. Pull that "
        f"image again, or name another in {BASE_IMAGE_VARIABLE}."
    )
    return _LAUNCHER.format(
        python=base.python[:2], glibc=glibc, complaint=complaint, libraries=_LIBRARIES
    )


def _archive_of_packages(
    service: str,
    packages: Mapping[str, metadata.Distribution],
    base: Base,
    emit: Emit,
    cancel: threading.Event,
) -> Path:
    def fill(folder: Path) -> None:
        emit(Progress(service, "packing"))
        files = (
            (f"{_LIBRARIES}/{name}", content)
            for package in packages.values()
            for name, content in sorted(dependencies.files_of(package))
        )
        _write_archive(folder / "dependencies.tar", files, base, cancel)
        emit(Progress(service, "packed", finished=True))

    wheels = [[name, it.version, dependencies.wheel_tags(it)] for name, it in packages.items()]
    inputs = [_ARCHIVE_FORMAT, wheels, _can_compile_for(base) and MAGIC_NUMBER.hex()]
    return cached_folder("dependencies", inputs, fill) / "dependencies.tar"


def _link_or_copy(source: Path, destination: Path) -> None:
    with ignoring(OSError):
        destination.hardlink_to(source)
        return
    shutil.copyfile(source, destination)


def _write_archive(
    path: Path, files: Iterable[tuple[str, bytes]], base: Base, cancel: threading.Event
) -> None:
    """Write files and their bytecode, with no trace of this machine's times, users or umask."""
    folders: set[PurePosixPath] = set()

    def add(name: str, content: bytes) -> None:
        for folder in reversed(PurePosixPath(name).parents[:-1]):
            if folder not in folders:
                folders.add(folder)
                entry = tarfile.TarInfo(str(folder).lstrip("/"))
                entry.type, entry.mode = tarfile.DIRTYPE, 0o755
                archive.addfile(entry)
        entry = tarfile.TarInfo(name.lstrip("/"))
        entry.size, entry.mode = len(content), 0o755 if name == _COMMAND else 0o644
        archive.addfile(entry, io.BytesIO(content))

    with tarfile.open(path, "w", format=tarfile.GNU_FORMAT) as archive:
        for name, content in files:
            if cancel.is_set():
                raise Interrupted()
            add(name, content)
            if name.endswith(".py") and _can_compile_for(base):
                folder, file = os.path.split(name.removesuffix(".py"))
                # A package may have a file that is not valid here, which it then never imports.
                with ignoring(SyntaxError, ValueError):
                    cached = f"{folder}/__pycache__/{file}.{sys.implementation.cache_tag}.pyc"
                    add(cached, _bytecode(name, content))


def _can_compile_for(base: Base) -> bool:
    return sys.implementation.name == "cpython" and sys.version_info[:2] == base.python[:2]


def _bytecode(name: str, source: bytes) -> bytes:
    with warnings.catch_warnings(action="ignore"):
        code = compile(source, name, "exec", dont_inherit=True, optimize=0)
    return MAGIC_NUMBER + _UNCHECKED_HASH + source_hash(source) + marshal.dumps(code)
