"""Uploads, lists and deletes one host's copies of the files that replicas mount."""

from __future__ import annotations

import os
import re
import tarfile
import tempfile
from collections.abc import Callable, Collection
from shlex import join, quote

from readyup.providers.ssh.connection.shell import Shell
from readyup.providers.ssh.mounts.copies import content_name, walk
from readyup.providers.ssh.mounts.folders import relative_of
from readyup.supervisor.errors import RefusedError
from readyup.supervisor.model.mount_paths import DATA, FILES, HOME
from readyup.supervisor.model.replica import Resource

# A file in each copy's folder. It holds the id of the deploy that created the copy, and the copy's
# path within the project.
_ORIGIN_FILE = "origin"
_ROW = re.compile(r"^(\w+/[0-9a-f]+) (?:(\w*):((?:[0-9a-f]{2})*)|.*)$", re.MULTILINE)
_READ_ONLY_COPY = re.compile(rf"{FILES}/[0-9a-f]{{20}}(?:\.partial)?")
_REVISION_FILE = re.compile(r"revision-(\d+)\.json")


class HostCopies:
    """The copies of mounted files and folders on one host.

    `folder` and `ledger` are functions because those paths are known only after connecting.
    """

    def __init__(self, shell: Shell, folder: Callable[[], str], ledger: Callable[[], str]) -> None:
        self._shell, self._folder, self._ledger = shell, folder, ledger

    def present(self) -> list[Resource]:
        """Return the copies on the host. A writable copy holds data, so it counts as a volume."""
        return [
            Resource("volume" if name.startswith(DATA) else "copy", name, deploy=deploy)
            for name, deploy, _ in self._list()
        ]

    def paths(self) -> dict[str, str]:
        """Map each writable copy's name to its path within the project, if the copy records one."""
        rows = (row for row in self._list() if row[2])
        return {name: os.fsdecode(bytes.fromhex(path)) for name, _, path in rows}

    def _list(self) -> list[tuple[str, str, str]]:
        script = (
            f"cd {quote(self._folder())} 2>/dev/null && for it in {FILES}/* {DATA}/*; do "
            f'mark=:; [ -f "$it/{_ORIGIN_FILE}" ] && read -r mark <"$it/{_ORIGIN_FILE}"; '
            'echo "$it $mark"; done; true'
        )
        return _ROW.findall(self._shell.check_output(script))

    def upload(self, name: str, source: str | None, deploy: str) -> None:
        """Create a copy on the host atomically. A writable copy may start out empty."""
        read_only = name.startswith(FILES)
        if read_only and (source is None or name != f"{FILES}/{content_name(source)}"):
            raise RefusedError(
                f"{self._shell.host} is missing this revision's copy of "
                f"{source or 'a mounted file'}, which has since changed on this machine; run "
                "`readyup deploy` from the project's folder"
            )
        with tempfile.TemporaryFile() as spool:
            with tarfile.open(fileobj=spool, mode="w") as archive:
                _pack(archive, source, readable=read_only)
            spool.seek(0)
            path = relative_of(name, source) if source and not read_only else ""
            script = self._unpack_script(name, f"{deploy}:{os.fsencode(path).hex()}")
            self._shell.run_with_input(script, iter(lambda: spool.read(1 << 18), b""))

    def _unpack_script(self, name: str, origin: str) -> str:
        folder, partial = quote(self._folder()), f"{name}.partial"
        return (
            f"umask 077; mkdir -p {folder} && cd {folder} && rm -rf {partial} && "
            f"mkdir -p {partial} && tar -xpf - -C {partial} && "
            f"echo {quote(origin)} >{partial}/{_ORIGIN_FILE} && "
            f"{{ [ -e {name} ] || mv {partial} {name}; }}; done=$?; rm -rf {partial}; exit $done"
        )

    def usage(self) -> tuple[list[str], dict[int, set[str]]]:
        """Return the read-only copies, and those that each revision on this host refers to.

        What an interrupted upload or removal has left counts as a copy too.
        """
        script = (
            f"(cd {quote(self._folder())} && ls -d {FILES}/*) 2>/dev/null; "
            f"cd {quote(self._ledger())} 2>/dev/null || exit 0; for it in revision-*.json; do "
            f'[ -f "$it" ] || continue; echo "$it"; grep -o "{HOME}{FILES}/[0-9a-f]*" "$it"; '
            "[ $? -le 1 ] || exit 1; done"
        )
        present: list[str] = []
        by_revision: dict[int, set[str]] = {}
        names: set[str] = set()
        for line in self._shell.check_output(script).splitlines():
            if revision := _REVISION_FILE.fullmatch(line):
                names = by_revision.setdefault(int(revision[1]), set())
            elif line.startswith(HOME):
                names.add(line.removeprefix(HOME))
            elif _READ_ONLY_COPY.fullmatch(line):
                present.append(line)
        return present, by_revision

    def remove_read_only(self, names: Collection[str]) -> None:
        """Delete copies from `usage`. Each is renamed first, so that none is left half deleted."""
        script = (
            f"cd {quote(self._folder())} || exit; done=0; for it in {join(names)}; do "
            'old=${it%.partial}.partial; chmod -R u+rwX "$it" "$old" 2>/dev/null; '
            '{ [ "$it" = "$old" ] || { rm -rf "$old" && mv "$it" "$old"; }; } && rm -rf "$old" '
            "|| done=1; done; exit $done"
        )
        self._shell.check_output(script)

    def remove(self, name: str) -> None:
        folder = self._folder()
        remove = f"cd {quote(folder)} && {{ chmod -R u+rwX {name} 2>/dev/null; rm -rf {name}; }}"
        if self._shell.run(remove).code == 0:
            return
        # Files that a container wrote can belong to another user. Delete them as root, in a
        # container of any image that has `rm`.
        images = "docker image ls -q | head -n 5"
        mount = quote(f"{folder}/{name}:/copy")
        run = f"docker run --rm -u 0 --network none --entrypoint rm -v {mount}"
        self._shell.run(f'for it in $({images}); do {run} "$it" -rf /copy/it && break; done')
        self._shell.check_output(remove)


def _pack(archive: tarfile.TarFile, source: str | None, *, readable: bool) -> None:
    def set_owner_and_mode(entry: tarfile.TarInfo) -> tarfile.TarInfo:
        entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
        # The copy will belong to the SSH user, but a container's user must be able to read it. The
        # parent folder's mode keeps the host's other users out.
        if readable and entry.isdir():
            entry.mode |= 0o755
        elif readable:
            entry.mode |= 0o555 if entry.mode & 0o100 else 0o444
        return entry

    if source is None or not os.path.exists(source):
        empty = tarfile.TarInfo("it")
        empty.type, empty.mode = tarfile.DIRTYPE, 0o755
        archive.addfile(empty)
        return
    root = os.path.realpath(source)
    try:
        for path in walk(root):
            inside = os.path.normpath(os.path.join("it", os.path.relpath(path, root)))
            archive.add(path, inside, recursive=False, filter=set_owner_and_mode)
    except OSError as error:
        raise RefusedError(f"{error.filename} cannot be copied: {error.strerror}") from error
