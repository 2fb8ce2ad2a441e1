"""Tests that readyup and the real Compose read seeded, random values in the same way.

Compose gets all values that readyup accepts in one file, and a sample of the others one by one.
"""

import json
import os
import random

import pytest

from readyup.supervisor.errors import ConfigError

pytestmark = pytest.mark.usefixtures("compose_binary")

SEEDS = range(int(os.environ.get("READYUP_TEST_SEEDS", "2")))
CASES = 300
MAX_REFUSALS_COMPARED = 8
ENVIRON = {"SET": "value", "EMPTY": "", "ODD": "a$b ${SET} }'\"\\n #x", "lower_1": "é"}
NAMES = [*ENVIRON, "UNSET", "K0", "K1"]


def random_text(rng, pieces, max_pieces):
    return "".join(rng.choices(pieces, k=rng.randint(0, max_pieces)))


def template(rng, depth=0):
    def piece():
        name, roll = rng.choice(NAMES), rng.random()
        if roll < 0.3 and depth < 3:
            operator = rng.choice([":-", ":-", "-", "-", ":+", "+", ":?", "?"])
            return f"${{{name}{operator}{template(rng, depth + 1)}}}"
        if roll < 0.5:
            return rng.choice([f"${name}", f"${{{name}}}"])
        return rng.choice([*"ab1 -:+?/{}é$", "$$", "$$", "{}", '{"a": 1}', "$1", "${", "\n"])

    return "".join(piece() for _ in range(rng.randint(0, 4)))


def env_file(rng):
    def line():
        escapes = [r"\n", r"\t", r"\\", r"\"", r"\'", r"\$", r"\q", r"\0101", r"\07", r"\c"]
        text = random_text(
            rng, [*"ab #=é\t", " #", *escapes, template(rng, 2), template(rng, 2)], 5
        )
        quote = rng.choice(["", "", "'", '"'])
        prefix = rng.choice(["", "", "", " ", "export ", "# "])
        key = rng.choice(["K0", "K1", "K2", "a.b-c", "SET", "1É", "exports"])
        value = rng.choice(["=", "=", " = ", ": "]) + quote + text + quote
        return prefix + key + rng.choice([value] * 9 + [""]) + rng.choice(["", "", " ", " # note"])

    return "".join(line() + rng.choice(["\n", "\n\n", "\r\n"]) for _ in range(rng.randint(1, 4)))


def command(rng):
    return random_text(
        rng, [*"ab2  \t\n'\"\\;>`#", "$$", "$$(a b)", "'a b'", '"a b"', r"\n", "&&"], 7
    )


def scalar(rng):
    special = ["1e21", "0.00001", "1234567.0", "0x1F", "0o17", "2024-2-3", "2024-02-03T04:05:06.5Z"]
    return rng.choice(
        [*special, *[rng.choice("01-+.") + random_text(rng, "0001189._e-x:", 5) + "0"] * 30]
    )


def port(rng):
    numbers = ["80", "81", "080", "80-81", "90-91", "90-99", "", "0"]
    address = rng.choice(["", "", "127.0.0.1:", "[::1]:", "::1:", ":"])
    host = rng.choice(["", rng.choice(numbers) + ":", rng.choice(numbers) + ":"])
    return address + host + rng.choice(numbers) + rng.choice(["", "", "/udp", "/TCP", "/"])


def mount(rng):
    source = rng.choice(["", "./a:", "..:", "~:", "~/a/../b:", "/a//b/:", "data:", "C:\\a:", ".a:"])
    options = rng.choice(["", "", ":ro", ":rw,z", ":ro,rw", ":nocopy", ":shared,Z", ":odd", ":"])
    return source + rng.choice(["/t", "/t/", "//t/../u", "/é t", "rel/x"]) + options


def quantity(rng, units):
    return rng.choice(["0", "1", "10", "1.5", ".25", "90", "1000", "0.001"]) + rng.choice(units)


def size(rng):
    return quantity(rng, ["", "b", "k", "KB", "m", " M", "MiB", "g", "Gb", "t", "Mi", "x"])


def duration(rng):
    units = ["us", "ms", "s", "s", "m", "h", "d", "w"]
    return "".join(quantity(rng, units) for _ in range(rng.randint(1, 3)))


SERVICES = {
    "interpolation": lambda rng: f"environment: {{V: {json.dumps(template(rng))}}}",
    "command": lambda rng: f"command: {json.dumps(command(rng))}",
    "scalar": lambda rng: f"environment: {{V: {scalar(rng)} }}",
    "port": lambda rng: f"ports: [{json.dumps(port(rng))}]",
    "mount": lambda rng: f"volumes: [{json.dumps(mount(rng))}]",
    "size": lambda rng: f"mem_limit: '{size(rng)}'",
    "duration": lambda rng: f"stop_grace_period: {duration(rng)}",
}


def compare(folder, cases):
    """Check that readyup and Compose agree on each case.

    `cases` maps a service's keys, as YAML, to the input to show if they disagree.
    """

    def write(lines):
        services = "".join(f"  s{i}: {{image: a, {line}}}\n" for i, line in enumerate(lines))
        folder.write(f"volumes: {{data: }}\nservices:\n{services}")

    accepted, refused = [], []
    for line in cases:
        write([line])
        try:
            folder.read(environ=ENVIRON)
            accepted.append(line)
        except ConfigError:
            refused.append(line)
    assert len(accepted) > len(cases) / 4
    write(accepted)
    ours, theirs = (
        read(environ=ENVIRON)["services"] for read in (folder.readyup_model, folder.compose_model)
    )
    for index, line in enumerate(accepted):
        # Compose keeps a variable with no name, which no engine takes; readyup skips it.
        expected = theirs[f"s{index}"]
        expected.setdefault("environment", {}).pop("", None)
        assert {"environment": {}, **ours[f"s{index}"]} == expected, cases[line]
    for line in refused[:MAX_REFUSALS_COMPARED]:
        write([line])
        assert folder.compose_config(environ=ENVIRON).returncode != 0, cases[line]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", SERVICES)
def test_generated_values_are_read_as_compose_reads_them(folder, kind, seed):
    rng = random.Random(seed)
    compare(folder, {line: line for line in (SERVICES[kind](rng) for _ in range(CASES))})


@pytest.mark.parametrize("seed", SEEDS)
def test_generated_env_files_are_read_as_compose_reads_them(folder, seed):
    rng = random.Random(seed)
    cases = {}
    for index in range(CASES):
        text = cases[f"env_file: {index}.env"] = env_file(rng)
        folder.write(text.encode(), f"{index}.env")
    compare(folder, cases)
