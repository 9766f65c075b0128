"""What explain() returns."""

from dataclasses import dataclass
from typing import NamedTuple


class Candidate(NamedTuple):
    """A kernel that can serve the call. Its name can be passed as `kernel=`."""

    name: str
    estimated_seconds: float  # The cost model's figure, not a measurement.


class Refusal(NamedTuple):
    """A kernel, or a pattern for a family of them, that was passed over."""

    name: str
    reason: str


@dataclass(frozen=True, repr=False)
class Explanation:
    """The planner's choice for one call. Print it for a summary."""

    problem: str
    candidates: list[Candidate]  # Best first.
    refusals: list[Refusal]
    _summary: str

    @property
    def kernel(self) -> str | None:
        """The kernel that would run, or None if there is none."""
        return self.candidates[0].name if self.candidates else None

    def __repr__(self) -> str:
        return self._summary
