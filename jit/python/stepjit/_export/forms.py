"""A recording as the library is to get it: with its numbers, the formulas of its sizes, and any long loops rolled."""

import contextlib
from collections.abc import Collection, Hashable
from typing import TYPE_CHECKING, NamedTuple

from .._compiling.rolling.flow import Unrollable
from .counts import has_counts
from .dimensions import Dim, Sizes
from .examples import Examples
from .numbers import Arithmetic
from .recording import Recording, Subject
from .rolled import Roller, Script

if TYPE_CHECKING:
    from .formulas import Formulas


class General(NamedTuple):
    """The step for all sizes in these ranges."""

    form: "Form"
    script: Script
    formulas: "Formulas | None"
    dims: dict[str, Dim]


class Form:
    """The step at some sizes. Those that are `symbolic` stand for all that its formulas hold for."""

    def __init__(
        self, subject: Subject, examples: Examples, recording: Recording, sizes: Sizes, symbolic: Collection[str]
    ) -> None:
        self.subject, self.examples, self.recording, self.sizes = subject, examples, recording, sizes
        self.symbolic = symbolic
        self.arithmetic = Arithmetic(recording, examples, subject.loan.settings)
        self.formulas: Formulas | None = None
        if symbolic or has_counts(recording.tape):
            self.formulas = formulas = self._formulas_of(recording, sizes)
            unsized = {slot for slot, counterpart in formulas.slots.items() if counterpart not in formulas.literals}
            self.arithmetic.keep_apart_from_sizes(self.arithmetic.literals.keys() - unsized, formulas.tests)

    def _formulas_of(self, recording: Recording, sizes: Sizes) -> "Formulas":
        from .formulas import find_formulas  # slow to import

        return find_formulas(self.subject, recording, self.examples, sizes, self.symbolic)

    def ranges(self) -> dict[str, Dim]:
        """Those of the symbolic sizes, as far as the formulas hold."""
        if not self.formulas:
            return {}
        from .formulas import settle_ranges

        def formulas_at(sizes: Sizes) -> "Formulas":
            return self._formulas_of(self.subject.watch(self.examples.copies(sizes)), sizes)

        dims = {name: self.examples.dims[name] for name in self.symbolic}
        return settle_ranges(self.formulas, dims, self.sizes, formulas_at)

    def unrolled(self) -> Script:
        formulas, tape = self.formulas, self.recording.tape
        slots = formulas.slots if formulas else {slot: slot for slot in range(tape.slot_count)}
        numbers = {slots[slot]: source for slot, source in self.arithmetic.literals.items()}
        return Script(formulas.tape if formulas else tape, slots, numbers, formulas.literals if formulas else {})

    def roller(self, recipes: dict[Hashable, int]) -> Roller:
        extents = self.formulas.extents if self.formulas else {}
        return Roller(self.unrolled(), self.recording, self.arithmetic.recipes(recipes), extents)

    def general(self) -> General:
        """Long loops are rolled where they can be."""
        roller = self.roller({})
        script = roller.script
        if runs := roller.survey.long_runs():
            with contextlib.suppress(Unrollable):
                script = roller.roll(runs)
        return General(self, script, self.formulas, self.ranges())
