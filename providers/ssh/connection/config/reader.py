"""Reads the ssh config without ssh. It refuses a directive that it cannot judge exactly."""

from __future__ import annotations

import os
import re
import socket
from collections.abc import Iterator

from readyup.providers.ssh.connection.config import syntax
from readyup.providers.ssh.connection.config.options import (
    COMMANDS,
    FILE_LISTS,
    REPEATABLE,
    USED,
    Options,
    Query,
    expand,
    local_user,
)
from readyup.providers.ssh.connection.config.syntax import Directive, matches_list
from readyup.providers.ssh.connection.programs import in_shell, run_program
from readyup.supervisor.errors import ConfigError
from readyup.supervisor.util.log import ignoring

# Options that have no effect on readyup, with or without ssh. Some are from vendors' builds.
_UNUSED = re.compile(
    r"""(gssapi|forwardx11|forwardagent|control|serveralive|streamlocalbind|kbdinteractive|kerberos
    |hostbased|pubkey|tunnel|compression|canonicalize(?!hostname|permitted))\w*
    |(password|challengeresponse|rsa|dsa|rhosts|rhostsrsa|skey|tis)authentication
    |(local|remote|dynamic)forward|(local|remote|permitlocal)command|(send|set)env
    |addkeystoagent|afstokenpassing|applemultipath|batchmode|canonicaldomains|channeltimeout
    |checkhostip|ciphers?|clearallforwardings|connectionattempts|connecttimeout
    |enableescapecommandline|enablesshkeysign|escapechar|exitonforwardfailure|fallbacktorsh
    |fingerprinthash|forkafterauthentication|gatewayports|(global|user)knownhostsfile2|ipqos
    |keepalive|kexalgorithms|loglevel|logverbose|macs|nohostauthenticationforlocalhost
    |numberofpasswordprompts|obscurekeystroketiming|permitremoteopen|pkcs11provider
    |preferredauthentications|protocol|protocolkeepalives|rekeylimit|requesttty
    |securitykeyprovider|sessiontype|setuptimeout|smartcarddevice|stdinnull|syslogfacility|tag
    |tcpkeepalive|updatehostkeys|useblacklistedkeys|usekeychain|useprivilegedport|useroaming|usersh
    |verifyhostkeydns|versionaddendum|visualhostkey|warnweakcrypto|xauthlocation""",
    re.VERBOSE,
)
_OTHER_NAMES = {"identityfile2": "identityfile", "rsaminsize": "requiredrsasize"}
# Options that only ssh can follow, unless they are turned off.
_NEED_SSH = ("canonicalizehostname", "canonicalizepermittedcnames", "refuseconnection")
_SWITCH = "yes|no|true|false"
_VALUES = {
    "addressfamily": "any|inet6?",
    "hashknownhosts": _SWITCH,
    "identitiesonly": _SWITCH,
    "port": r"\d{1,5}",
    "proxyusefdpass": _SWITCH,
    "requiredrsasize": r"\d{1,9}",
    "stricthostkeychecking": f"{_SWITCH}|ask|off|accept-new",
    # Only some versions of ssh expand this one.
    "user": r"(?!.*(%|\$\{)).+",
}
_CRITERIA_FOR_SSH = ("command", "localnetwork", "sessiontype", "tagged", "version")
_REMEDY = "readyup needs the ssh command for this, so install OpenSSH or change the line"

# Whether a block applies. If that cannot be judged, it is the error to raise when it matters.
_Applies = bool | ConfigError


def read_options(query: Query) -> Options:
    return _Reader(query).read()


class _Reader:
    """The state of reading the config files for one host."""

    def __init__(self, query: Query) -> None:
        self._options = Options(query.host, {k: [v] for k, v in query.overrides().items()})
        self._values = self._options.values
        # What Host patterns are matched against.
        self._host = query.host
        self._is_final = self._wants_final = False

    def read(self) -> Options:
        self._read_both_files()
        self._host = _normalized(self._options.hostname, self._options.family)
        self._values["hostname"] = [self._host]
        if self._wants_final:
            self._is_final = True
            self._read_both_files()
        return self._options

    def _read_both_files(self) -> None:
        for path in (syntax.user_config(), syntax.SYSTEM_CONFIG):
            self._read_file(syntax.directives_if_readable(path), os.path.dirname(path), True, 0)

    def _read_file(self, lines: list[Directive], folder: str, outer: _Applies, depth: int) -> None:
        applies = outer
        for line in lines:
            if not line.keyword.isalnum():
                raise line.refusal(f"{line.spelling!r} is not an option's name")
            if not line.rest:
                raise line.refusal(f"{line.spelling} has no value")
            if line.keyword == "host":
                applies = matches_list(self._host, line.words()) and outer
            elif line.keyword == "match":
                matched = self._match(line)
                applies = outer if matched is True else outer and matched
            elif line.keyword == "include":
                for included in self._included(line, folder, applies, depth):
                    self._read_file(included, folder, applies, depth + 1)
            elif applies and not _UNUSED.fullmatch(line.keyword):
                if applies is not True:
                    raise applies
                self._apply(line)

    def _included(
        self, line: Directive, folder: str, applies: _Applies, depth: int
    ) -> Iterator[list[Directive]]:
        # A file in a block that does not apply is read too, since it can ask for a final pass.
        for word in line.words():
            if applies and re.search(r"%|\$\{|\\|\[[\^:]", word):
                raise line.refusal(f"the pattern {word!r} is not understood; {_REMEDY}")
            for path in filter(os.path.exists, syntax.included_paths(word, folder)):
                if depth >= syntax.MAX_INCLUDE_DEPTH:
                    raise line.refusal("Include is nested too deeply")
                try:
                    yield [] if os.path.isdir(path) else syntax.read_directives(path)
                except OSError as error:
                    if applies:
                        raise line.refusal(f"{path} cannot be read: {error.strerror}") from error

    def _match(self, line: Directive) -> _Applies:
        applies: _Applies = True
        for name, negated, argument in _criteria(line):
            self._wants_final |= name == "final"
            if name == "final" and negated:
                raise line.refusal(f"versions of ssh differ on `!final`; {_REMEDY}")
            if name in _CRITERIA_FOR_SSH:
                why = f"`Match {name}` cannot be evaluated; {_REMEDY}"
                applies = applies and line.refusal(why)
            elif applies is True or (applies and name != "exec"):
                applies = self._holds(line, name, argument) != negated and applies
        return applies

    def _holds(self, line: Directive, name: str, argument: str) -> bool:
        options = self._options
        if name in ("all", "canonical", "final"):
            return name == "all" or self._is_final
        if name in ("user", "localuser"):
            user = options.user if name == "user" else local_user()
            return matches_list(user, argument.split(","))
        if name in ("host", "originalhost"):
            host = options.hostname if name == "host" else options.host
            return matches_list(host.lower(), argument.lower().split(","))
        # Before the config has been read to its end, ssh's %k is the alias as written, or else %h.
        tokens = options.tokens() | {"k": options.text("hostkeyalias") or options.hostname}
        try:
            code = run_program(in_shell(expand(argument, tokens))).code
        except (OSError, ValueError) as error:
            raise line.refusal(f"its command cannot be run: {error}") from error
        if code < 0:
            raise line.refusal("its command was killed")
        return code == 0

    def _apply(self, line: Directive) -> None:
        keyword = _OTHER_NAMES.get(line.keyword, line.keyword)
        if keyword in REPEATABLE:
            added = _value(line, keyword)
            self._values[keyword] = list(dict.fromkeys([*self._values.get(keyword, []), *added]))
        elif keyword in self._values or self._is_overridden(line):
            return
        elif keyword == "hostname":
            try:
                self._values[keyword] = [expand(_value(line, keyword)[0], {"h": self._host})]
            except ValueError as error:
                raise line.refusal(str(error)) from error
        elif keyword in USED or keyword == "ignoreunknown":
            self._values[keyword] = _value(line, keyword)
        elif keyword in _NEED_SSH:
            if " ".join(line.words()).lower() not in ("no", "false", "none"):
                raise line.refusal(f"{line.spelling} is not supported; {_REMEDY}")
            self._values[keyword] = []
        elif not matches_list(keyword, self._options.text("ignoreunknown").lower().split(",")):
            raise line.refusal(f"{line.spelling} is unknown; {_REMEDY}")

    def _is_overridden(self, line: Directive) -> bool:
        """Return whether an earlier line has won. Of ProxyJump and ProxyCommand, the first does."""
        if line.keyword == "proxycommand" and "proxyjump" in self._values:
            if not self._options.text("proxyjump") and line.rest.lower() != "none":
                why = "versions of ssh differ on a ProxyCommand after `ProxyJump none`"
                raise line.refusal(f"{why}; {_REMEDY}")
            return True
        return line.keyword == "proxyjump" and "proxycommand" in self._values


def _criteria(line: Directive) -> list[tuple[str, bool, str]]:
    """Return each criterion of a Match: its name, whether it is negated, and its argument."""
    found, words = [], iter(line.words())
    for word in words:
        name, equals, argument = word.partition("=")
        bare = name.lower().removeprefix("!")
        if bare not in ("all", "canonical", "final"):
            argument = argument if equals else next(words, "")
            if argument.startswith("=") or not (argument or bare in _CRITERIA_FOR_SSH):
                raise line.refusal(f"`Match {name}` needs an argument after a space or `=`")
            if bare not in (
                "exec",
                "host",
                "localuser",
                "originalhost",
                "user",
                *_CRITERIA_FOR_SSH,
            ):
                raise line.refusal(f"`Match {name}` is unknown; {_REMEDY}")
        found.append((bare, name.startswith("!"), argument))
    names = [name for name, _, _ in found]
    if not found or "all" in names[:-1] or ("all" in names and len(names) > 2):
        raise line.refusal("Match needs either `all` or other criteria, but not both")
    return found


def _value(line: Directive, keyword: str) -> list[str]:
    if keyword in COMMANDS:
        return [line.rest.lstrip(" \t=")]
    words = [line.rest.partition("#")[0].rstrip()] if keyword == "proxyjump" else line.words()
    if not words or not all(words) or (len(words) > 1 and keyword not in FILE_LISTS):
        raise line.refusal(f"{line.spelling} takes one value")
    if not re.fullmatch(_VALUES.get(keyword, ".+"), words[0], re.IGNORECASE | re.ASCII) or (
        keyword == "port" and not 0 < int(words[0]) < 65536
    ):
        raise line.refusal(f"{words[0]!r} is not understood as a value of {line.spelling}")
    return words


def _normalized(host: str, family: socket.AddressFamily) -> str:
    """Return a name in lower case, or an address in its usual form. Nothing is looked up."""
    with ignoring(OSError, UnicodeError):
        found = socket.getaddrinfo(os.fsencode(host), None, family, flags=socket.AI_NUMERICHOST)
        return socket.getnameinfo(found[0][4], socket.NI_NUMERICHOST)[0]
    return host if ":" in host else host.lower()
