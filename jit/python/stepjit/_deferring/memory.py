"""What a step keeps from one call to the next."""

from .._compiling.programs import Family, Programs
from .._following.paths import Paths
from .._stats import Fallbacks
from .pages import Pages

# A step whose operators keep changing would spend its time compiling. Past either limit, a fragment must come twice.
_MAX_RESTLESS_CALLS = 8  # in a row that each had a new fragment
_MAX_NEW_FRAGMENTS = 256  # in one call


class Memory:
    def __init__(self, name: str, is_strict: bool) -> None:
        self.report = Fallbacks(is_strict)
        self.programs = Programs(name, self.report)
        self.paths, self.pages = Paths(), Pages()
        self.calls = self.followed_calls = self.deferred_calls = 0
        self._restless_calls = self._new_fragments = 0

    def start_call(self) -> None:
        self.calls += 1
        self._restless_calls = self._restless_calls + 1 if self._new_fragments else 0
        self._new_fragments = 0

    def reason_not_to_compile(self, family: Family) -> str | None:
        if family.obstacle or family.sightings > 1:
            return family.obstacle
        self._new_fragments += 1
        if self._restless_calls >= _MAX_RESTLESS_CALLS or self._new_fragments > _MAX_NEW_FRAGMENTS:
            return None if self.report.is_strict else "the step's operators keep changing, and these are new"
        return None
