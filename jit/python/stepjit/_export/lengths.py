"""Exports a step whose Python loops turn as often as a dynamic size says.

Such a size cannot be a symbol, since Python counts with it. So the step is recorded at a few neighbouring lengths, and
each tape is rolled. They must then be one tape but for their literals, which trends.py makes formulas of. It also gives
the conditions under which Python does the same at other lengths. Recordings at the least length, at the example's and
at a far one must bear all that out.
"""

import bisect
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import sympy  # type: ignore[import-untyped]

from .._compiling.rolling.flow import Unrollable
from .._compiling.rolling.runs import FEWEST_TURNS
from .._native import UnsupportedError
from .._sites import Site, refusal, site_of_error
from .._tape import Slot
from .._tensors import storage_of
from .decisions import Decisions
from .dimensions import Dim, Sizes, allows, ends, warn
from .examples import Examples
from .forms import Form, General
from .formulas import Formulas, size_symbol
from .recording import Subject, first_difference
from .rolled import Roller, Script
from .trends import Guard, Irregular, Trends, are_equal, are_same

_AMPLE_TURNS = 16  # with which a loop has a middle, however many turns at its ends differ
_MOST_TRIES = 16  # of short lengths
_FARTHEST = 256  # of the lengths that are recorded only as a check, which takes about a second for a small cell
_STRIDES = {"aten.slice.Tensor": 4, "aten.unfold.default": 3, "aten.split.Tensor": 1}  # among the views' arguments
_WAY_OUT = "use scan(), or export it once for each length"


class _Sample:
    """The step at one point."""

    def __init__(self, subject: Subject, examples: Examples, sizes: Sizes, symbolic: Sequence[str]) -> None:
        self.decisions = Decisions()
        recording = subject.record_again(examples.copies(sizes), self.decisions)
        self.form, self.sizes = Form(subject, examples, recording, sizes, symbolic), sizes
        self.roller: Roller
        self.script: Script

    def strided_views(self) -> Iterator[tuple[Site, int, Sequence[int]]]:
        """The place of each, its stride, and the sizes of its operand."""
        tape = self.form.recording.tape
        for site, operation in zip(tape.sites, tape.operations, strict=True):
            for stride in operation.args[_STRIDES.get(operation.name, len(operation.args)) :][:1]:
                yield site, int(tape.literals[stride]), tape.layouts[operation.args[0]].sizes


def for_any_length(subject: Subject, examples: Examples, lengths: Sequence[str], symbolic: Sequence[str]) -> General:
    study = _best_study(subject, examples, lengths, symbolic)
    dims = _narrowed({name: examples.dims[name] for name in lengths}, study.guards)
    shortest = dict(study.first.sizes)
    for name, dim in dims.items():
        if most := study.most(dim):
            dims[name] = replace(dims[name], max=most)
            warn(f"the exported step needs {name} to be at most {most}: beyond that, {study.obstacle}")
        shortest[name] = least = study.least(dim, shortest)
        if least > ends(dim)[0]:
            dims[name] = replace(dims[name], min=least)
            warn(f"the exported step needs {name} to be at least {least}: {study.site}: a shorter loop is not rolled")
    for condition, site in study.guards:
        if not _always_holds(condition, dims) and condition not in study.formulas.conditions:
            study.formulas.conditions.append(condition)
            warn(f"the exported step holds only where {condition}, and refuses other sizes: {site} decides by that")
    return General(study.first.form, study.script, study.formulas, study.first.form.ranges() | dims)


def _best_study(subject: Subject, examples: Examples, lengths: Sequence[str], symbolic: Sequence[str]) -> "_Study":
    """One that holds for the example, unless that is too short to roll."""
    beyond, failures = list[_Study](), list[Irregular | Unrollable]()
    for points in _neighbourhoods(examples, lengths):
        try:
            study = _Study(subject, examples, lengths, symbolic, points)
            longer = {name: max(points[0][name], size) for name, size in examples.sizes.items()}
            if study.allows(examples.sizes):
                study.confirm(longer)
                return study
            beyond += [study] * (longer == points[0])
        except (Irregular, Unrollable) as failure:
            failures.append(failure)
    if not beyond:
        raise _refusal(subject, examples, lengths, failures)
    return beyond[0]


def _refusal(
    subject: Subject, examples: Examples, lengths: Sequence[str], failures: list[Irregular | Unrollable]
) -> UnsupportedError:
    names = " and ".join(lengths)
    is_short = any((examples.dims[name].max or _AMPLE_TURNS) < _AMPLE_TURNS for name in lengths)
    way_out = f"allow {_AMPLE_TURNS} turns, " * is_short + _WAY_OUT
    if not failures:
        return refusal(f"the step fixes {names}, whose range has too few sizes to roll a loop", way_out, subject.site)
    cause = f"a loop cannot be rolled, as {failures[0]}" if isinstance(failures[0], Unrollable) else None
    problem = f"{cause or f'the step {failures[0]}'}, so {names} cannot be dynamic"
    return refusal(problem, way_out, failures[0].site or subject.site)


def _neighbourhoods(examples: Examples, lengths: Sequence[str]) -> Iterator[list[Sizes]]:
    """Points for `Trends`. The first do not depend on the example. The others serve if a test sets it apart."""
    dims = [examples.dims[name] for name in lengths]
    ample = dict(examples.sizes)
    for dim in dims:
        enough = max(ends(dim)[0], _AMPLE_TURNS * dim.multiple_of)
        ample[dim.name] = min([enough, *ends(dim)[1:]])
    for first in [ample, examples.sizes][: 1 + (ample != examples.sizes)]:
        for direction in 1, -1:
            steps = {
                dim.name: dim.multiple_of * (direction if allows(dim, far) else -direction)
                for dim in dims
                for far in [first[dim.name] + 2 * direction * dim.multiple_of]
            }
            points = [first, *(first | {name: first[name] + k * steps[name]} for k in (1, 2) for name in lengths)]
            points += [first | {name: first[name] + steps[name] for name in lengths}] * (len(lengths) > 1)
            if all(allows(dim, point[dim.name]) for dim in dims for point in points):
                yield points


class _Study:
    """What the samples at some points have in common."""

    def __init__(
        self, subject: Subject, examples: Examples, lengths: Sequence[str], symbolic: Sequence[str], points: list[Sizes]
    ) -> None:
        self.subject, self.examples, self.lengths, self.symbolic = subject, examples, lengths, symbolic
        self.samples = [_Sample(subject, examples, point, symbolic) for point in points]
        self.first, self.recipes = self.samples[0], dict[Hashable, int]()
        self.guards = [it for it in self._trends(self.samples).guards() if it.condition is not sympy.true]
        self.obstacle = ""  # at the last point that has not borne them out
        self.pinned = self._fields_that_meet_lengths()
        for sample in self.samples:
            self._survey(sample)
        self.runs = self._growing_runs()
        survey = self.first.roller.survey
        self.site = survey.tape.sites[survey.indices[survey.runs[min(self.runs)].start]]
        for sample in self.samples:
            self._roll(sample)
        self.formulas = self._fit(self.samples)
        self.script = replace(self.first.script, formulas=self.formulas.literals)

    def least(self, dim: Dim, point: Sizes) -> int:
        """The first of its sizes at which the step is what the formulas say. The other sizes are the point's."""
        known = min(sample.sizes[dim.name] for sample in self.samples)
        sizes = [it for it in range(ends(dim)[0], known, dim.multiple_of) if it >= FEWEST_TURNS][:_MOST_TRIES]
        return next((size for size in sizes if self._holds_at(point | {dim.name: size})), known)

    def most(self, dim: Dim) -> int | None:
        """The last size at which the formulas hold, if they fail at a far one. PyTorch may round a size unseen."""
        known = max(self.examples.sizes[dim.name], *(sample.sizes[dim.name] for sample in self.samples))
        sizes = range(known + dim.multiple_of, min([_FARTHEST, *ends(dim)[1:]]) + 1, dim.multiple_of)
        points = [point for size in sizes if self.allows(point := self.first.sizes | {dim.name: size})]
        count = len(points)
        if points and not self._holds_at(points[-1]):
            count = bisect.bisect(points[:-1], False, key=lambda point: not self._holds_at(point))
        elif allows(dim, known + (len(sizes) + 1) * dim.multiple_of) and (site := self._rounds(dim)):
            self.obstacle = f"{site} rounds a size, which has not been checked"
        else:
            return None
        return points[count - 1][dim.name] if count else known

    def _rounds(self, dim: Dim) -> Site | None:
        """Where a view divides a size that follows from this length. A call checks only the sizes of new tensors."""
        other = self.samples[1 + self.lengths.index(dim.name)]
        ours, theirs = (
            {(site, stride, tuple([size % stride for size in sizes])) for site, stride, sizes in it.strided_views()}
            for it in (self.first, other)
        )
        return min(ours ^ theirs)[0] if ours != theirs else None

    def allows(self, point: Sizes) -> bool:
        """Whether the step's Python decides there as it does in the samples."""
        given = {size_symbol(name): sympy.Integer(point[name]) for name in self.lengths}
        return all(it.condition.xreplace(given) for it in self.guards)

    def _holds_at(self, point: Sizes) -> bool:
        try:
            self.confirm(point)
        except Exception as error:  # the step itself may fail there
            site = error.site if isinstance(error, Irregular | Unrollable) else site_of_error(error)
            self.obstacle = f"{site or self.site} does other work"
            return False
        return True

    def confirm(self, point: Sizes) -> None:
        """Raises unless a recording at this point is what the formulas say."""
        if point not in [it.sizes for it in self.samples]:
            sample = _Sample(self.subject, self.examples, point, self.symbolic)
            self._survey(sample)
            self._roll(sample)
            if self._fit([*self.samples, sample]).literals != self.formulas.literals:
                raise Irregular("computes a number from the length in more than one way", self.site)

    def _trends(self, samples: list[_Sample]) -> Trends:
        return Trends(self.lengths, [it.sizes for it in samples], [it.decisions for it in samples])

    def _fields_that_meet_lengths(self) -> set[str]:
        """Their arithmetic has a length, or a loop's counter, for a constant."""
        recipes = [it.form.arithmetic.recipes(self.recipes) for it in self.samples]
        common, names = set.intersection(*(set(it.values()) for it in recipes)), set[str]()
        for sample, own in zip(self.samples, recipes, strict=True):
            arithmetic = sample.form.arithmetic
            mixed = [source for source, recipe in own.items() if recipe not in common]
            for reading in filter(None, map(arithmetic.readings.get, mixed)):
                raise Unrollable("a turn reads a tensor's value", reading.site)
            names.update(arithmetic.fields[it] for it in arithmetic.fields_behind(mixed))
        return names

    def _survey(self, sample: _Sample) -> None:
        sample.form.arithmetic.pin(self.pinned)
        sample.roller = sample.form.roller(self.recipes)
        (count, ours), (other, theirs) = (it.roller.survey.outline() for it in (self.first, sample))
        if (count, ours) != (other, theirs):
            at = first_difference([*ours, 0], [*theirs, 1]) or 0
            raise Unrollable("its turns differ", max(ours, theirs, key=len)[min(at, len(ours) - 1)][1])

    def _growing_runs(self) -> set[int]:
        runs = set[int]()
        for name, sample in zip(self.lengths, self.samples[1:], strict=False):
            if not (own := sample.roller.survey.runs_unlike(self.first.roller.survey)):
                size = self.examples.sizes[name]
                raise UnsupportedError(
                    f"the step fixes {name} at {size}, as len() and int() do; size() and shape do not"
                )
            runs |= own
        return runs

    def _roll(self, sample: _Sample) -> None:
        sample.script = script = sample.roller.roll(self.runs, list(sample.decisions.arithmetic.values()))
        if script.tables:
            raise Unrollable("each turn has a number of its own that does not follow from its counter", self.site)
        ours, theirs = self._steps(self.first), self._steps(sample)
        if (at := first_difference(ours, theirs)) is not None:
            sites = self.first.script.tape.sites
            if len(script.tape.outputs) != len(self.first.script.tape.outputs):
                raise Irregular("has a result for each turn, in place of one stack", self.subject.site)
            site = sites[min(at, len(sites) - 1)]
            raise Irregular("takes other tensors or does other work at each length", site if site.line else self.site)

    def _steps(self, sample: _Sample) -> list[object]:
        """Each operation, with what it takes from outside."""
        script, recording = sample.script, sample.form.recording
        outside: dict[Slot, object] = {}
        for slot, tensor in recording.inputs.items():
            source = recording.heap.find(tensor)
            if slot in recording.constants:
                outside[script.slots.get(slot, -1)] = repr(tensor.tolist())
            else:
                is_argument = source and source.is_from_arguments
                outside[script.slots.get(slot, -1)] = source.path if source and is_argument else storage_of(tensor)
        recipes = sample.form.arithmetic.recipes(self.recipes)
        outside |= {slot: (recipes[source],) for slot, source in script.numbers.items()}
        steps = [(it[:5], [outside.get(slot) for slot in it.operands()]) for it in script.tape.operations]
        return [*steps, [(slot, outside.get(slot)) for slot in script.tape.outputs]]

    def _fit(self, samples: list[_Sample]) -> Formulas:
        trends, script, own = self._trends(samples), self.first.script, self.first.form.formulas
        literals = {}
        for slot in script.tape.literals.keys() - script.numbers.keys():
            values = [it.script.formulas.get(slot, it.script.tape.literals[slot]) for it in samples]
            if slot in script.formulas or not are_same(values):
                literals[slot] = trends.formula(values)
                if literals[slot] is None:
                    raise Irregular("computes a number from the length that has no formula", self._site_of(slot))
        formulas = replace(own) if own else Formulas(script.tape, {}, {}, [], set(), set(), [], {}, {})
        formulas.literals, formulas.assumed = literals, dict(self._extents(trends, samples))
        if own:
            theirs = [it.form.formulas for it in samples if it.form.formulas]
            formulas.conditions = self._conditions(trends, [it.conditions for it in theirs])
            formulas.requirements = self._conditions(trends, [it.requirements for it in theirs])
        return formulas

    def _extents(self, trends: Trends, samples: list[_Sample]) -> Iterator[tuple[tuple[Slot, int], Any]]:
        """Python may have read any of these sizes. Three lengths cannot tell a constant from a rounded quotient."""

        def extent(sample: _Sample, slot: Slot, dim: int) -> Any:
            extents = sample.form.formulas.extents if sample.form.formulas else {}
            return extents.get((sample.script.origins[slot], dim), sample.script.tape.layouts[slot].sizes[dim])

        script, recorded = self.first.script, self.first.roller.script.tape.layouts
        for slot in sorted(slot for slot, origin in script.origins.items() if origin in recorded):
            for dim in range(len(script.tape.layouts[slot].sizes)):
                if (formula := trends.formula([extent(it, slot, dim) for it in samples])) is None:
                    raise Irregular("makes a tensor whose size is not linear in the length", self._site_of(slot))
                yield (slot, dim), formula

    def _conditions(self, trends: Trends, lists: list[list[Any]]) -> list[Any]:
        """Those on the other sizes, which may have a length for a constant."""
        common = [it for it in lists[0] if all(it in own for own in lists)]
        rests = [[it for it in own if it not in common] for own in lists]
        if are_equal([list(map(type, it)) for it in rests]) and all(it.is_Relational for it in rests[0]):
            sides = [[trends.formula([it.args[at] for it in own]) for at in (0, 1)] for own in zip(*rests, strict=True)]
            if not any(None in it for it in sides):
                return common + [like.func(*it) for like, it in zip(rests[0], sides, strict=True)]
        raise Irregular(f"needs {max(rests, key=len)[0]} at one length, and not at the next", None)

    def _site_of(self, slot: Slot) -> Site | None:
        tape = self.first.script.tape
        uses = zip(tape.sites, tape.operations, strict=True)
        return next((site for site, it in uses if slot == it.results or slot in it.operands()), None)


def _narrowed(dims: dict[str, Dim], guards: list[Guard]) -> dict[str, Dim]:
    """A guard that bounds one length becomes a bound of its range."""
    narrowed, causes = dict(dims), dict[tuple[str, str], tuple[int, Site]]()
    for condition, site in guards:
        if len(condition.free_symbols) > 1 or isinstance(condition, sympy.Ne):
            continue
        (symbol,) = condition.free_symbols
        dim, (root,) = narrowed[symbol.name], sympy.solve(condition.lhs - condition.rhs, symbol, check=False)
        near = [it for it in range(int(root) - 2, int(root) + 3) if condition.subs(symbol, it)]
        if condition.subs(symbol, int(root) + 2):
            if near[0] > ends(dim)[0]:
                narrowed[dim.name], causes[dim.name, "least"] = replace(dim, min=near[0]), (near[0], site)
        elif dim.max is None or near[-1] < ends(dim)[-1]:
            narrowed[dim.name], causes[dim.name, "most"] = replace(dim, max=near[-1]), (near[-1], site)
    for (name, end), (bound, site) in causes.items():
        if end == "most" or bound > FEWEST_TURNS:  # no loop is rolled below that anyway, which has its own warning
            warn(f"the exported step needs {name} to be at {end} {bound}: beyond that, {site} takes another path")
    return narrowed


def _always_holds(condition: Any, dims: dict[str, Dim]) -> bool:
    """It is a linear relation. For `!=`, one side must stay the greater."""
    if isinstance(condition, sympy.Ne):
        return any(_always_holds(it(*condition.args), dims) for it in (sympy.Lt, sympy.Gt))
    corners = [condition]
    for name, dim in dims.items():
        beyond = ends(dim)[0] + sympy.Dummy(integer=True, nonnegative=True)
        corners = [it.subs(size_symbol(name), end) for it in corners for end in (ends(dim) if dim.max else [beyond])]
    return all(it is sympy.true for it in corners)
