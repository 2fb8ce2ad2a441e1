"""The diagnosis works on any mixture of real logs, cut at any place."""

import random

from readyup.supervisor.model.spec import Service, Spec
from support.failure_corpus import CORPUS, failure_of, load_cases

SPEC = Spec("shop", {"api": Service("api", {"expose": ["8000"]}), "db": Service("db")})


def test_no_mixture_of_logs_breaks_the_diagnosis():
    generator = random.Random(0)
    logs = [case.output.splitlines() for case in load_cases(CORPUS / "development")]

    def piece():
        lines = generator.choice(logs)
        start = generator.randrange(len(lines))
        chosen = lines[start : start + generator.choice([1, 2, 3, 10, 40])]
        return [it[: generator.randrange(200)] if generator.random() < 0.1 else it for it in chosen]

    for _ in range(1500):
        output = b"\n".join(line for _ in range(generator.randint(1, 5)) for line in piece())
        failure = failure_of(output, SPEC, "api", generator.choice([None, 0, 1, 1, 127, 134]))

        assert failure.cause, output
        assert failure.code, output
