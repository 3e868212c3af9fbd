"""What a step keeps from one call to the next."""

from .._compiling.programs import Family, Programs
from .._following.atlas import Atlas
from .._sites import current_site
from .._stats import Fallbacks
from .pages import Pages

# A step whose operators keep changing would spend its time compiling. Past either limit, a fragment must come twice.
_MAX_RESTLESS_CALLS = 8  # in a row that each had a new fragment
_MAX_NEW_FRAGMENTS = 256  # in one call
# Deferring takes about 60 us an operator, in which eager mode computes some 2^16 elements. A step of smaller operators
# that keeps missing the faster tiers is left to PyTorch, and tried again after ever longer rests.
_ELEMENTS_TO_PAY = 1 << 16
_PATIENCE, _LATER_PATIENCE = 128, 8  # deferred calls in a row
_FIRST_REST = 1024  # calls


class Memory:
    def __init__(self, name: str, is_strict: bool) -> None:
        self.report = Fallbacks(is_strict)
        self.programs = Programs(name, self.report)
        self.atlas, self.pages = Atlas(), Pages()
        self.calls = self.followed_calls = self.deferred_calls = 0
        self._restless_calls = self._new_fragments = 0
        self._patience, self._rest, self._next_rest = _PATIENCE, 0, _FIRST_REST

    def start_call(self) -> None:
        self.calls += 1
        self._restless_calls = self._restless_calls + 1 if self._new_fragments else 0
        self._new_fragments = 0

    def end_call(self, has_deferred: bool, was_watched: bool) -> None:
        self.followed_calls += not (has_deferred or was_watched)
        self.deferred_calls += has_deferred
        if not was_watched:
            self._patience = self._patience - 1 if has_deferred else _PATIENCE
        if self._patience <= 0:
            self._patience = _LATER_PATIENCE
            if not self.report.is_strict and self.programs.elements_an_operator() < _ELEMENTS_TO_PAY:
                self._rest, self._next_rest = self._next_rest, 2 * self._next_rest

    def note_skipped_calls(self) -> None:
        self._patience = _PATIENCE

    def takes_a_rest(self) -> bool:
        """Whether this call is left to PyTorch."""
        if not self._rest:
            return False
        self._rest -= 1
        self.report.note("the whole step", current_site(), "its operators are too small to pay for deferring them")
        return True

    def awaits_code(self) -> bool:
        """A step runs compiled code however little it does, even if it only takes views."""
        return not self.programs.families

    def reason_not_to_compile(self, family: Family) -> str | None:
        if family.obstacle or family.sightings > 1:
            return family.obstacle
        self._new_fragments += 1
        if self._restless_calls >= _MAX_RESTLESS_CALLS or self._new_fragments > _MAX_NEW_FRAGMENTS:
            return None if self.report.is_strict else "the step's operators keep changing, and these are new"
        return None
