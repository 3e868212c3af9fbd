"""A path with loops, which is unrolled for whatever counts a run turns out to have.

An unrolled path is like any other: a run follows it only while its words fit, and may leave it for a replay.
"""

import array
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from ..._native import Path
from ..paths import Call, Fresh, Recording
from ..terms import Column, Terms, Unexplained
from .checks import Checks
from .counts import Basis, Counts
from .outlines import Real, Words, outlines_of, with_recipes
from .progressions import LEAST_TURNS, Fitter, Segment, segments_of

_MAX_CALLS = 1 << 15


def _ends_of(segments: list[Segment]) -> Iterator[Column]:
    """The positions of the single calls, and of those in each loop's first and last turn."""
    for starts, period, turns in segments:
        lasts = turns and [start + period * (count - 1) for start, count in zip(starts, turns, strict=True)]
        for firsts, offset in itertools.product(filter(None, (starts, lasts)), range(period)):
            yield tuple([first + offset for first in firsts])


def _agreement(predicted: Words, words: Words) -> int:
    """How many of the words are as predicted."""
    differences = (at for at, (a, b) in enumerate(zip(predicted, words, strict=False)) if a != b and type(a) is int)
    return next(differences, min(len(predicted), len(words)))


class LoopedPath:
    def __init__(self, recordings: Sequence[Recording]) -> None:
        """Raises Unexplained."""
        outlines = outlines_of(recordings)
        segments = segments_of([list(zip(it.calls, it.words, strict=True)) for it in outlines])
        loops = [(segment.period, segment.turns) for segment in segments if segment.turns]
        basis = Basis(len(recordings), [turns for _, turns in loops])
        fitter = Fitter(basis)
        self._loops = [(period, basis.explain(turns)) for period, turns in loops]
        self._calls = fitter.sequence([it.calls for it in outlines], segments)
        self._words = fitter.sequence([it.words for it in outlines], segments)
        self._checks = Checks(fitter)
        for positions in _ends_of(segments):
            self._checks.add(outlines, positions)
        self._latest = tuple([column[-1] for column in basis.free])

        # All turns of all lengths share the spares of a layout.
        self._spares: dict[object, list[Any]] = {}
        for call in outlines[-1].calls if not recordings[-1].given else ():
            with_recipes(call.results, self._make_spares)

    def _make_spares(self, recipe: Fresh) -> Fresh:
        if recipe.may_be_spare():
            self._spares[recipe[1:-1]] = []
        return recipe

    # Finding the counts

    def counts_for(self, words: Sequence[int]) -> Counts | None:
        """Some at which it begins with these words. A loop that they end within is given turns to spare."""
        counts = self._latest
        reached = _agreement(self._words_at(counts), words)
        while reached < len(words):
            guesses = filter(self._is_possible, self._guesses(counts, words, reached))
            best = max([(_agreement(self._words_at(guess), words), guess) for guess in guesses], default=None)
            if not best or best[0] <= reached:
                return None
            reached, counts = best
        return counts

    def _words_at(self, counts: Counts) -> Words:
        return list(itertools.chain.from_iterable(self._words(counts)))

    def _is_possible(self, counts: Counts) -> bool:
        loops = [(period, turns.at(counts)) for period, turns in self._loops]
        return all(turns >= LEAST_TURNS for _, turns in loops) and sum(a * b for a, b in loops) <= _MAX_CALLS

    def _guesses(self, counts: Counts, words: Sequence[int], reached: int) -> Iterator[Counts]:
        """Changes to one count that may explain the word at `reached`, by where one more turn would first show."""
        own: Any = self._words_at(counts)
        for at, count in enumerate(counts):
            longer: Any = self._words_at((*counts[:at], count + 1, *counts[at + 1 :]))
            fork = _agreement(own, longer)
            if fork < reached:  # the words have borne this count out
                continue
            pace = _agreement(longer, self._words_at((*counts[:at], count + 2, *counts[at + 1 :]))) - fork
            if pace:  # it shows where the loop ends
                guess = 2 * count if fork == reached else count - (fork - reached) // pace
            else:  # in a size
                guess = count + (words[reached] - own[fork]) // (longer[fork] - own[fork])
            yield *counts[:at], guess, *counts[at + 1 :]

    # Unrolling

    def unroll(self, counts: Counts) -> Path:
        """Raises Unexplained."""
        if not self._checks.hold_at(counts):
            raise Unexplained
        self._latest = counts
        words: Any = self._words_at(counts)
        terms, calls = Terms(1), list[Call]()
        is_fixed, checkpoints = bytearray([True]) * len(words), array.array("q")
        open_words = [at for at in reversed(range(len(words))) if type(words[at]) is Real]
        for call in self._calls(counts):
            extent = call.extent
            while open_words and open_words[-1] < extent.words:
                at = open_words.pop()
                terms.add_repeated_real(at, words[at].first)
                words[at] = is_fixed[at] = False
            calls.append(self._finished(call, terms))
            words[extent.words - 1] = call.outcome()
            checkpoints.extend((extent.argument_words, len(terms), extent.words, len(terms)))
        tables = bytes(array.array("q", words)), bytes(is_fixed), bytes(checkpoints), bytes(terms.program)
        return Path(tuple(calls), tuple(map(Call.shortcut, calls)), *tables)

    def _finished(self, call: Call, terms: Terms) -> Call:
        """Gives it its spares and its terms. Paths may share a call, and only the spares are the same for all."""
        call.results = with_recipes(call.results, lambda it: Fresh(*it[:-1], self._spares.get(it[1:-1])))
        if not call.plan:
            return call
        given: Sequence[Any] = call.plan.numbers
        numbers = [terms.add_repeated_real(it.first, it.first) if type(it) is Real else it for it in given]
        return dataclasses.replace(call, plan=dataclasses.replace(call.plan, numbers=numbers))
