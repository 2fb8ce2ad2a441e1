"""Measures how long the diagnosis of 64 KiB of output takes, and scores it on real failures."""

from __future__ import annotations

import json
import random
import string
import sys
import time

from bench.common import ROOT, RUNS, report
from readyup.supervisor.model.spec import Service, Spec

SIZE = 64 * 1024
LIMIT_MS = 50
SPEC = Spec("bench", {"api": Service("api", {"expose": ["8000"]})})
RULE_WORDS = "error failed connect missing required listen bind A_B not is 401 status host="
TRACEBACK = 'Traceback (most recent call last):\n  File "/app/main.py", line 3, in <module>\n'


def outputs(cases) -> dict[str, bytes]:
    """Return ordinary output, and output that is meant to be slow for each reader and pattern."""
    generator = random.Random(0)

    def word(length: int = 8) -> str:
        return "".join(generator.choices(string.ascii_lowercase, k=length))

    def lines(make) -> bytes:
        return "".join(f"{make()}\n" for _ in range(6000)).encode()[-SIZE:]

    def record() -> str:
        error = {"message": word(), "stack": f"Error: {word()}\n    at f (/app/a.js:1:1)"}
        return json.dumps({"level": "error", "msg": word(), "err": error})

    words = RULE_WORDS.split()
    return {
        "real failures": b"".join(case.output for case in cases)[-SIZE:],
        "an access log": lines(lambda: f'INFO:     10.0.0.1:4312 - "GET /{word()} HTTP/1.1" 200'),
        "random bytes": generator.randbytes(SIZE),
        "short lines": lines(lambda: word(9)),
        "short errors": lines(lambda: f"Error: {word(4)}"),
        "tracebacks": lines(lambda: f"{TRACEBACK}ValueError: {word()}"),
        "one chain": lines(lambda: f"Caused by: a.Error: {word(60)}\n\tat a.B.c(B.java:1)"),
        "a Python chain": lines(
            lambda: f"{TRACEBACK}OSError: '{word()}'\nDuring handling of the above exception"
        ),
        "tiny errors": lines(lambda: "Error"),
        "info records": lines(lambda: json.dumps({"msg": f"failed: {word()}", "error": word()})),
        "JSON errors": lines(record),
        "the rules' words": lines(lambda: "ERROR: " + " ".join(generator.choices(words, k=110))),
        **{
            f"long lines of {text!r}": lines(
                lambda text=text: f"error {word()} {text * 1400}"[:1400]
            )
            for text in ("a", "A_", " ", "[", "/a", "a.", "1:", "'")
        },
        "a progress bar": b"".join(b"%d%%\r" % (it % 100) for it in range(SIZE))[-SIZE:],
        "one line": b"Error: " + b"a:" * (SIZE // 2),
    }


def milliseconds(action) -> list[float]:
    times = []
    for _ in range(RUNS + 1):
        start = time.process_time()
        action()
        times.append((time.process_time() - start) * 1000)
    # The first run imports the modules and compiles the patterns.
    return times[1:]


def main() -> None:
    sys.path.insert(0, str(ROOT / "tests"))
    from support.failure_corpus import CORPUS, failure_of, load_cases

    for name, output in outputs(load_cases(CORPUS / "development")).items():
        times = milliseconds(lambda output=output: failure_of(output, SPEC, "api", 1))
        report(f"64 KiB of {name}", times, limit=LIMIT_MS, unit="ms")
    for folder in sorted(it for it in CORPUS.iterdir() if it.is_dir()):
        cases = load_cases(folder)
        missed = [it.name for it in cases if it.missing_from(it.diagnose().located_cause)]
        print(f"{folder.name}: {len(cases) - len(missed)} of {len(cases)} causes named", *missed)


if __name__ == "__main__":
    main()
