"""Tests that no cut of a text shows part of a secret, and that short secrets spare other words."""

from dataclasses import replace

import pytest

from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.secrets import secrets_of, with_secret_values
from readyup.supervisor.model.spec import Service
from readyup.supervisor.state import codec
from readyup.supervisor.util import text
from readyup.supervisor.util.masking import Masker
from readyup.supervisor.util.text import MAX_LINE_LENGTH, decode_end, one_line, read_lines
from readyup_agent import shorten

# It has the characters at which a long line is split, and none of the text around it.
SECRET = 'QW3 RT5,YU7"IO9PéAS2DF4GH6'


def masker_of(*values):
    masker = Masker()
    masker.learn(values)
    return masker


@pytest.fixture
def masker():
    return masker_of(SECRET)


def shown_of(output):
    return "".join(it for it in output if it in SECRET)


def masked_log(masker, *chunks):
    return [masker.mask(line) for lines in read_lines((1, it) for it in chunks) for line in lines]


@pytest.mark.parametrize("cut", [one_line, text.start_of, shorten.start_of, shorten.end_of])
def test_no_limit_on_a_text_shows_part_of_a_secret(masker, cut):
    for limit in range(5, 50):
        assert shown_of(masker.mask(cut(f"xxxxxxxx{SECRET}xxxxxxxx", limit))) == "", limit


def test_no_limit_on_the_bytes_of_a_command_shows_part_of_a_secret(masker):
    data = f"x{SECRET}x".encode()

    for limit in range(1, len(data)):
        assert shown_of(masker.mask(decode_end(data[-limit:], limit))) == "", limit


@pytest.mark.parametrize("chunk_size", [16_384, MAX_LINE_LENGTH + 3, 10**6])
def test_splitting_a_long_line_shows_no_part_of_a_secret(masker, chunk_size):
    for base in (MAX_LINE_LENGTH, MAX_LINE_LENGTH - 1300, 5 * 16_384):
        for before in range(base - len(SECRET) - 2, base + 5):
            data = f"{'x' * before}{SECRET}{'x' * MAX_LINE_LENGTH}\n".encode()
            chunks = (data[at : at + chunk_size] for at in range(0, len(data), chunk_size))

            joined = "".join(masked_log(masker, *chunks))

            assert joined.replace("x", "") == "***", before
            assert len(joined) == before + 3 + MAX_LINE_LENGTH


def test_splitting_a_long_line_shows_no_part_of_the_password_of_a_url():
    for before in range(MAX_LINE_LENGTH - 25, MAX_LINE_LENGTH):
        line = f"{'x' * before}://app:QWERTYUIOP@db/x\n"

        assert not set("".join(masked_log(Masker(), line.encode()))) & set("QWERTYUIOP"), before


def test_a_secret_longer_than_a_line_is_masked():
    secret = "".join(f"{number:X}" for number in range(30_000))
    data = f"x {secret} x\n".encode()
    chunks = (data[at : at + 16_384] for at in range(0, len(data), 16_384))

    assert "".join(masked_log(masker_of(secret), *chunks)) == "x *** x"


def test_a_log_that_begins_and_ends_inside_a_secret_shows_neither_part(masker):
    log = f"{SECRET[5:]} first\nsecond\nlast {SECRET[:-5]}"

    assert masked_log(masker, log.encode()) == ["*** first", "second", "last ***"]


def test_a_password_whose_url_was_cut_is_masked():
    assert Masker().mask(text.start_of("db://app:hunter22@db", 17)) == "db://app:***[…]"


def test_a_secret_that_a_program_shortens_is_masked_but_a_word_before_dots_is_not():
    masker = masker_of("sk-proj-0123456789abcdefghij0123", "postgres-password")

    assert masker.mask("input_value='sk-proj-012...efghij0123'") == "input_value='***...***'"
    assert masker.mask("waiting for postgres...") == "waiting for postgres..."


def test_secrets_that_overlap_are_masked_together():
    assert masker_of("aaaabbbbcccc", "ccccddddeeee").mask("aaaabbbbccccddddeeee") == "***"


@pytest.mark.parametrize("line", ["pytest", "latest tests", "test_app.py", "run-latest", "test1"])
def test_a_short_secret_is_left_inside_a_word(line):
    masker = masker_of("test")

    assert masker.mask(line) == line
    assert masker.holds_secret(line)


@pytest.mark.parametrize(
    "line", ["{}", "pw={}.", "mysql -p{}", r'"a\n{}"', "pw%3D{}", "\x1b[31m{}\x1b[0m", "密码{}"]
)
def test_a_short_secret_is_masked_as_a_word(line):
    assert masker_of("test").mask(line.format("test")) == line.format("***")


def test_a_long_secret_is_masked_inside_a_word():
    assert masker_of("0123456789ab").mask("key_0123456789abc") == "key_***c"


def revision_with(path, **environment):
    service = Service("api", {"secrets": [{"source": "pw"}], "environment": environment})
    return Revision("shop", {"api": service}, {"secrets": {"pw": {"file": str(path)}}})


def test_a_stored_revision_has_the_values_of_its_files_and_of_earlier_revisions(tmp_path):
    path = tmp_path / "pw"
    path.write_text("first-file")
    first = with_secret_values(revision_with(path, API_KEY="first-key"), None)
    path.write_text("second-file")
    second = with_secret_values(revision_with(path, API_KEY="second-key"), first)
    assert with_secret_values(second, second).secret_values == second.secret_values
    path.unlink()

    stored = codec.decode_revision(codec.encode_revision(second))

    assert {"first-file", "first-key", "second-file", "second-key"} <= {*secrets_of(stored)}
    assert second == replace(second, secret_values=[])


def test_a_revision_keeps_only_the_newest_earlier_values(tmp_path):
    revision = None
    for number in range(60):
        revision = with_secret_values(revision_with(tmp_path, API_KEY=f"key-{number}"), revision)

    assert revision.secret_values == [f"key-{number}" for number in range(58, 8, -1)]
