"""Answers with its version. The tests write the module `release`."""

from release import VERSION


def application(environ, start_response):
    start_response("200 OK", [])
    return [VERSION.encode()]
