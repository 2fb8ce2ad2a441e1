"""Answers with its version, which must be a number."""

import os

VERSION = int(os.environ["VERSION"])


def application(environ, start_response):
    start_response("200 OK", [])
    return [b"%d" % VERSION]
