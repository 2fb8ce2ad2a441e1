"""The faults that the simulator can inject into one call of a command."""

from dataclasses import dataclass

KINDS = (
    # The call returns an error, before or after it takes effect.
    "refused",
    "refused after",
    # The connection drops, before or after the effect, and is back after `seconds`.
    "dropped",
    "dropped after",
    # No answer comes until the call's timeout. The effect comes late, or never.
    "hangs",
    "hangs after",
    # The process gets SIGKILL, before or after the effect, or SIGINT.
    "killed",
    "killed after",
    "interrupted",
    # The machine loses its power, and boots again after `seconds`.
    "power cut",
    # From this call on, no file can be written for `seconds`.
    "disk full",
)
# Which calls are counted: all, those that change anything, or writes to the ledger.
SCOPES = ("call", "change", "write")


@dataclass(frozen=True)
class Fault:
    """A fault of this `kind`, at the call with this `number` among those that `scope` counts."""

    kind: str
    scope: str
    number: int
    seconds: float = 1.0

    def __str__(self):
        return f"{self.kind} at {self.scope} {self.number} ({self.seconds:g}s)"


def random_fault(rng):
    scope = rng.choice(SCOPES)
    typical = {"call": 50, "change": 9, "write": 3}[scope]
    number = 1 + int(rng.expovariate(1 / typical))
    return Fault(rng.choice(KINDS), scope, number, rng.choice([0.2, 1, 1, 5, 15, 40]))
