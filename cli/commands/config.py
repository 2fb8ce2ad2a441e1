"""The `config` command."""

from __future__ import annotations

import sys
from typing import Annotated

import typer

from readyup.cli.app import Invocation, command
from readyup.cli.options import AsJson


@command("config")
def config(
    invocation: Invocation,
    as_json: AsJson = False,
    show_secrets: Annotated[
        bool, typer.Option("--show-secrets", help="Do not mask secrets.")
    ] = False,
    schema: Annotated[
        bool, typer.Option("--schema", help="Print the JSON Schema of x-readyup instead.")
    ] = False,
    manifests: Annotated[
        bool,
        typer.Option("--manifests", help="Print the Kubernetes objects that the file becomes."),
    ] = False,
) -> int:
    """Print the Compose file, merged and with its variables filled in.

    The format is that of `docker compose config`. No engine or cluster is needed.
    """
    import json

    from readyup.supervisor.compose import render_config, settings_schema

    if schema:
        text = json.dumps(settings_schema(), indent=2)
    elif manifests:
        from readyup.cli.output.manifests import render_manifests

        objects = invocation.project().manifests(show_secrets=show_secrets)
        # Through JSON, so that no object is written as a reference to another.
        text = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}, indent=2)
        text = text if as_json else render_manifests(json.loads(text)["items"])
    else:
        text = render_config(
            invocation.project().config(show_secrets=show_secrets), as_json=as_json
        )
    sys.stdout.buffer.write(text.removesuffix("\n").encode(errors="surrogateescape") + b"\n")
    return 0
