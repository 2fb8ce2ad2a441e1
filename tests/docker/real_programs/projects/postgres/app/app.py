"""Keeps notes in Postgres. `/?TEXT` adds one. The tests write the module `release`."""

import json
import os

import psycopg
from release import VERSION

URL = "postgresql://{POSTGRES_USER}:{POSTGRES_PASSWORD}@db".format_map(os.environ)

# Like most applications, it cannot start without its database.
psycopg.connect(URL).close()


def application(environ, start_response):
    with psycopg.connect(URL) as db:
        if note := environ["QUERY_STRING"]:
            db.execute("INSERT INTO notes (body) VALUES (%s)", [note])
        notes = [body for (body,) in db.execute("SELECT body FROM notes ORDER BY id")]
    start_response("200 OK", [])
    return [json.dumps({"version": VERSION, "notes": notes}).encode()]
