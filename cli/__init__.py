"""The `readyup` command. It parses arguments and prints events, and makes no decisions."""

from __future__ import annotations

import atexit
import os
import sys

from readyup.cli import open_files, startup


def run_program() -> None:
    """Run `main` as a whole process, and skip the slow release of every module at its end."""
    codes: list[int] = []
    # Exit handlers run in reverse order, so this one comes after those of readyup's libraries.
    atexit.register(startup.exit_at_once, codes)
    try:
        main()
    except SystemExit as end:
        if isinstance(end.code, int):
            codes.append(end.code)
        raise


def main() -> None:
    _open_closed_streams()
    startup.postpone_garbage_collection()
    open_files.raise_limit()
    startup.shorten_imports()
    try:
        from readyup.cli.app import run
        from readyup.cli.arguments import requested_command
        from readyup.cli.commands import load_app

        startup.convert_plain_values_without_pydantic()
        requested = requested_command(sys.argv[1:])
        app = load_app(requested)
        startup.keep_only_requested_command(app, requested)
        sys.exit(run(app, sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        startup.skip_final_garbage_collection()


def _open_closed_streams() -> None:
    """Put /dev/null in place of a closed stream, whose number would go to the next socket."""
    for name, mode in ("stdin", "r"), ("stdout", "w"), ("stderr", "w"):
        if getattr(sys, name) is None:
            # A new descriptor has the lowest free number, which is that stream's.
            descriptor = os.open(os.devnull, os.O_RDWR)
            os.set_inheritable(descriptor, True)
            setattr(sys, name, os.fdopen(descriptor, mode, encoding="utf-8", closefd=False))
