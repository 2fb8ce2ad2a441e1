"""States a chain of exceptions in one line, and finds the rule that it matches."""

from __future__ import annotations

import re
from collections.abc import Sequence

from readyup.supervisor.failures.log_errors.lines import shortened
from readyup.supervisor.failures.log_errors.model import Location, Raised
from readyup.supervisor.failures.rules.log import LOG_RULES
from readyup.supervisor.failures.rules.model import RuleMatch, first_match
from readyup.supervisor.failures.rules.noise import CLEANUP, MAY_FOLLOW

_MAX_LENGTH = 520
_MAX_ORIGIN_LENGTH = 400
_MAX_WRAPPER_LENGTH = 260
_MIN_WRAPPER_LENGTH = 60
_MAX_HANDLED_LENGTH = 160
_MAX_WRAPPERS = 2
_MAX_MATCHED_LENGTH = 700
_MAX_MATCHED_LINKS = 6

_CLASS = re.compile(r"(?:[\w$.:<>]{1,120}(?: \[\w+\]| \(\w+\))?: )?(?:\[Errno -?\d+\] )?")
_OBJECT = re.compile(r"<[\w.]{1,120} object at 0x[0-9a-f]+>[:,]? ?")
_ONLY_CLASS = re.compile(r"\([\w.]+\)|…[^/]*")
# A program raises one of these to report the error that it is handling.
_REPORTS = re.compile(r"(?:RuntimeError|Exception|ValueError|[\w.]{0,80}(?:Config|Startup)\w*)\b")
# Programs try these, and fall back on something else if they fail.
_OFTEN_EXPECTED = ("missing_module", "import_error", "file_not_found", "missing_variable")
_NESTED = "; nested exception is "
# A name in quotes, an address, a path, a variable or a status.
_DETAIL = re.compile(
    r"""['"`][^'"`\s]{2,80}['"`]|(?<![\w.-])[\w.-]{1,80}:\d{2,5}\b|(?<![\w/])/[\w./-]{2,120}"""
    r"|\b[A-Z][A-Z0-9]{0,40}_[A-Z0-9_]{1,60}|\b\d{3,5}\b"
)


def match_rule(chain: Sequence[Raised]) -> RuleMatch | None:
    """Return the rule for the chain's origin, or else for the nearest wrapper that has one."""
    if start := _after_handled(chain):
        match = match_rule(chain[start : start + _MAX_MATCHED_LINKS])
        return match._replace(is_certain=False) if match else None
    best: RuleMatch | None = None
    is_implicit = False
    half = _MAX_MATCHED_LINKS // 2
    for raised in chain if len(chain) <= _MAX_MATCHED_LINKS else (*chain[:half], *chain[-half:]):
        is_implicit = is_implicit or (raised.is_implicit and best is not None)
        match = match_text(raised.text)
        if match is None:
            continue
        if best is None or (match.rule.is_specific and not best.rule.is_specific):
            best, is_implicit = match, False
        elif is_implicit and match.rule.is_specific and match.rule.code != best.rule.code:
            # The program handled the first error, and it may have expected it.
            return match._replace(is_certain=False)
    return best


def location_of(chain: Sequence[Raised]) -> Location | None:
    return next((it.location for it in chain[_after_handled(chain) :] if it.location), None)


def _after_handled(chain: Sequence[Raised]) -> int:
    """Return the index of the second exception, if the first was expected, or else 0.

    A program tries an optional module, file or variable, and its fallback then fails.
    """
    if len(chain) < 2 or not chain[1].is_implicit or chain[1].is_message:
        return 0
    match, later = match_text(chain[0].text), chain[1].text[:_MAX_MATCHED_LENGTH]
    if match is None or match.rule.code not in _OFTEN_EXPECTED:
        return 0
    is_related = match.name in later or MAY_FOLLOW.search(later) or CLEANUP.search(later)
    # An error about a missing module would name it.
    is_report = match.rule.code != "missing_module" and _REPORTS.match(later)
    return 0 if is_related or (is_report and not match_text(later)) else 1


def match_text(text: str) -> RuleMatch | None:
    return first_match(LOG_RULES, shortened(text, _MAX_MATCHED_LENGTH))


def describe_chain(chain: Sequence[Raised]) -> str:
    """Return the origin, followed by the wrappers that add something to it."""
    if start := _after_handled(chain):
        handled = shortened(_tidy(chain[0].text), _MAX_HANDLED_LENGTH)
        later = describe_chain(chain[start : start + _MAX_MATCHED_LINKS])
        return f"{later.rstrip('.')}; raised while handling {handled}"
    messages = [_tidy(it.text)[:20] for it in chain if it.is_message]
    texts = [*dict.fromkeys(_tidy(raised.text) for raised in chain)]
    origin, *wrappers = texts
    # A short wrapper that repeats the origin's message, and adds to it, can replace both.
    for wrapper in wrappers:
        repeats = _message(origin) in wrapper and len(wrapper) <= _MAX_WRAPPER_LENGTH
        if repeats and _new_details(wrapper, origin):
            origin = wrapper
    text = shortened(origin, _MAX_ORIGIN_LENGTH if wrappers else _MAX_LENGTH)
    message = _message(texts[0])
    wrappers = [_without(it, message) for it in wrappers if _message(it) not in origin]
    wrappers = [it for it in wrappers if _ONLY_CLASS.fullmatch(_message(it)) is None]
    for number, wrapper in enumerate(_most_useful(wrappers, text)):
        room = min(_MAX_LENGTH - len(text), _MAX_WRAPPER_LENGTH)
        if room >= _MIN_WRAPPER_LENGTH:
            joint = ", and to" if number else ", which led to"
            joint = "; logged as:" if wrapper[:20] in messages else joint
            text = f"{text.rstrip('.')}{joint} {shortened(wrapper, room)}"
    return text


def _most_useful(wrappers: Sequence[str], origin: str) -> list[str]:
    """Return the wrapper with the most new details, and the outermost if it says something new."""
    if not wrappers:
        return []
    *inner, outermost = wrappers
    best = max(
        reversed(inner), key=lambda it: _new_details(it, f"{origin} {outermost}"), default=""
    )
    is_bare = not _message(origin) or len(origin) < 2 * _MIN_WRAPPER_LENGTH
    if not _new_details(best, f"{origin} {outermost}"):
        best = inner[-1] if inner and is_bare else ""
    return [it for it in (best, outermost) if _message(it) not in origin][:_MAX_WRAPPERS]


def _tidy(text: str) -> str:
    return " ".join(_OBJECT.sub("", text.partition(_NESTED)[0]).split())


def _message(text: str) -> str:
    """Return the text without the exception's class."""
    prefix = _CLASS.match(text)
    return text[prefix.end() if prefix else 0 :].strip(" .'\"")


def _without(wrapper: str, message: str) -> str:
    """Leave out the origin's message where a wrapper repeats it."""
    before, found, after = wrapper.partition(message) if len(message) > 12 else (wrapper, "", "")
    if not found:
        return wrapper
    return f"{before}…{after}" if _new_details(after, message) else before.rstrip(" :(")


def _new_details(text: str, known: str) -> int:
    details = {detail.strip("'\"`") for detail in _DETAIL.findall(text[:_MAX_MATCHED_LENGTH])}
    return sum(detail not in known for detail in details)
