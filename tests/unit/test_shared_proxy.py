"""What a request to the shared proxy raises while its container is being removed."""

import pytest

from readyup.providers.docker.api.client import ConflictError
from readyup.providers.docker.domains.shared_proxy import BusyError, SharedProxy
from readyup.supervisor.errors import GoneError, RefusedError
from readyup.supervisor.model.replica import Replica

PROXY = Replica("id", "readyup-domains", "", 0)
REQUESTS = {
    "read": lambda shared: shared.read(PROXY),
    "put": lambda shared: shared.put(PROXY, {"name": b""}),
    "start": lambda shared: shared.start(PROXY),
}


class RefusingEngine:
    """Has one container in this status, and refuses all but its inspection and its removal."""

    version = (1, 47)

    def __init__(self, status, error):
        self.api, self.deleted, self._status, self._error = self, [], status, error

    def get(self, path):
        return {"State": {"Status": self._status}}

    def call(self, method, path, *body, **options):
        if method != "DELETE":
            raise self._error("the engine's words")
        self.deleted.append(path)

    stream = call


@pytest.mark.parametrize("request_", REQUESTS)
@pytest.mark.parametrize("error", [RefusedError, ConflictError])
@pytest.mark.parametrize(("status", "deleted"), [("removing", []), ("dead", ["/containers/id"])])
def test_a_removal_is_recognized_and_a_failed_one_is_completed(request_, error, status, deleted):
    engine = RefusingEngine(status, error)

    with pytest.raises(GoneError, match="is being removed"):
        REQUESTS[request_](SharedProxy(engine))

    assert engine.deleted == deleted


@pytest.mark.parametrize("request_", REQUESTS)
def test_any_other_refusal_is_passed_on_and_removes_nothing(request_):
    engine = RefusingEngine("exited", RefusedError)

    with pytest.raises(RefusedError, match="the engine's words") as raised:
        REQUESTS[request_](SharedProxy(engine))

    assert not isinstance(raised.value, GoneError | BusyError)
    assert engine.deleted == []
