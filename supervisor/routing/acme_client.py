"""Orders certificates from an ACME authority, by the HTTP-01 challenge.

Nothing is set up for a challenge. The answer is the token and the account's thumbprint, and each
host's shared proxy gives that for any token.
"""

from __future__ import annotations

import tempfile
import threading
from contextlib import ExitStack
from datetime import datetime, timedelta
from urllib.parse import urlsplit

import requests
from acme import challenges, client, crypto_util, errors, messages
from josepy.errors import Error as JoseError
from josepy.jwa import ES256
from josepy.jwk import JWK, JWKEC

from readyup.supervisor.errors import DomainError, Interrupted
from readyup.supervisor.model.settings import AcmeSettings
from readyup.supervisor.routing import certificates
from readyup.supervisor.util import clock
from readyup.supervisor.util.retry import retry
from readyup.supervisor.util.text import one_line

_REQUEST_TIMEOUT = 20
_VALIDATION_TIMEOUT = _ISSUING_TIMEOUT = 90.0
_FIRST_PAUSE, _MAX_PAUSE = 0.25, 3.0
# The library reports a failed connection as a ValueError in some versions, and a malformed answer
# as a LookupError or one of josepy's errors.
_ERRORS = (errors.Error, JoseError, OSError, ValueError, LookupError, TypeError)
_POINT_HERE = "Point the domain's A record, and its AAAA record if it has one, at the hosts."
_USE_FILES = "set `certificate` and `key` under x-readyup.proxy"
_HINTS = {
    "dns": _POINT_HERE,
    "connection": f"{_POINT_HERE} Open port 80 to all addresses in their firewall.",
    "unauthorized": f"Another server answered for the domain. {_POINT_HERE}",
    "incorrectResponse": f"Another server answered for the domain. {_POINT_HERE}",
    "rateLimited": f"The authority's rate limit was reached. Try again later, or {_USE_FILES}.",
    "caa": "The domain's CAA record does not allow this authority. Add it to the record.",
    "rejectedIdentifier": f"The authority issues no certificates for this domain; {_USE_FILES}.",
    "invalidContact": "Check x-readyup.acme.email.",
    "externalAccountRequired": (
        f"readyup does not support the account binding that this authority needs; {_USE_FILES}."
    ),
}


def order_certificate(
    domain: str, settings: AcmeSettings, roots: str, account_key: bytes, cancel: threading.Event
) -> bytes:
    """Return a new certificate's chain, followed by its key. `roots` is the text of `ca`."""
    key = JWKEC(key=certificates.read_key(account_key))
    network = client.ClientNetwork(key, alg=ES256, user_agent="readyup", timeout=_REQUEST_TIMEOUT)
    with ExitStack() as stack:
        stack.callback(network.session.close)
        try:
            if roots:
                file = stack.enter_context(tempfile.NamedTemporaryFile("w", suffix=".pem"))
                print(roots, file=file, flush=True)
                # It is passed on to requests, which also takes a path.
                network.verify_ssl = file.name  # type: ignore[assignment]
            directory = client.ClientV2.get_directory(settings.directory, network)
            authority = client.ClientV2(directory, network)
            _log_in(authority, settings.email)
            return _order(authority, key, domain, cancel)
        except _ERRORS as error:
            cause, hint = _explain(error, settings)
            raise DomainError(domain, f"no certificate was issued: {cause}", hint) from error


def _log_in(authority: client.ClientV2, email: str | None) -> None:
    wanted = messages.NewRegistration.from_data(email=email, terms_of_service_agreed=True)
    try:
        authority.new_account(wanted)
    except errors.ConflictError as exists:
        known = messages.RegistrationResource(uri=exists.location, body=messages.Registration())
        account = authority.query_registration(known)
        if email and account.body.contact and email not in account.body.emails:
            authority.update_registration(account, account.body.update(contact=wanted.contact))


def _order(authority: client.ClientV2, account: JWK, domain: str, cancel: threading.Event) -> bytes:
    key = certificates.new_key()
    order = authority.new_order(crypto_util.make_csr(key, [domain]))
    for authorization in order.authorizations:
        _prove_control(authority, account, authorization, cancel)
    # From here on an interrupt is ignored, since an issued certificate must not be lost.
    deadline = datetime.now() + timedelta(seconds=_ISSUING_TIMEOUT)
    issued = retry(
        lambda: authority.finalize_order(order, deadline),
        on=requests.ConnectionError,
        timeout=_REQUEST_TIMEOUT,
        pause=1.0,
    )
    chain = certificates.normalise_chain(issued.fullchain_pem.encode())
    is_right = certificates.Certificate.from_pem(chain).covers(domain)
    if not (is_right and certificates.belong_together(chain, certificates.read_key(key))):
        raise errors.Error("it sent a certificate for another name or key")
    return chain + key


def _prove_control(
    authority: client.ClientV2,
    account: JWK,
    authorization: messages.AuthorizationResource,
    cancel: threading.Event,
) -> None:
    if authorization.body.status == messages.STATUS_PENDING:
        offered = authorization.body.challenges
        challenge = next((it for it in offered if isinstance(it.chall, challenges.HTTP01)), None)
        if challenge is None:
            raise errors.Error("it offers no HTTP challenge for the domain")
        authority.answer_challenge(challenge, challenge.chall.response(account))
    deadline, pause = clock.monotonic() + _VALIDATION_TIMEOUT, _FIRST_PAUSE
    while authorization.body.status == messages.STATUS_PENDING:
        if cancel.wait(pause):
            raise Interrupted()
        if clock.monotonic() > deadline:
            raise errors.TimeoutError()
        authorization, pause = authority.poll(authorization)[0], min(2 * pause, _MAX_PAUSE)
    if authorization.body.status != messages.STATUS_VALID:
        reasons = (it.error for it in authorization.body.challenges if it.error)
        raise next(reasons, errors.Error("it did not accept the response to its challenge"))


def _explain(error: BaseException, settings: AcmeSettings) -> tuple[str, str]:
    """Return the cause and the hint."""
    name = f"the authority at {urlsplit(settings.directory).hostname}"
    check = "Check x-readyup.acme.directory, and that this machine can reach it."
    if isinstance(error, errors.IssuanceError):
        error = error.error
    if isinstance(error, messages.Error):
        kind = error.typ.rpartition(":")[2]
        return one_line(f"{name} says: {error.detail} ({kind})"), _HINTS.get(kind, "")
    if isinstance(error, errors.TimeoutError):
        return f"{name} did not finish in time", "Try again later."
    if isinstance(error, requests.exceptions.SSLError):
        return f"{name} is not trusted", (
            "Set x-readyup.acme.ca to a PEM file with its root certificates."
        )
    if isinstance(error, OSError):
        while inner := error.__cause__ or error.__context__:
            error = inner
        return one_line(f"{name} does not respond: {error}"), check
    return one_line(f"{name} sent an unexpected response: {error!s:.200}"), check
