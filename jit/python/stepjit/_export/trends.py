"""Says how numbers change with the lengths of a step's loops, from their values at a few lengths.

A number must be an affine function of the lengths, or a real that the step's Python has computed from such numbers.
A comparison in a loop is made for many values, and only the outermost ones with each outcome are fitted. While those
keep their outcomes, so do all between them. That is a condition on the lengths, as `t < 50` needs `length <= 50`.
"""

import math
import operator
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import sympy  # type: ignore[import-untyped]

from .._sites import Site
from .decisions import Decisions, Place
from .dimensions import Sizes
from .formulas import size_symbol

_OPPOSITES = {operator.lt: operator.ge, operator.le: operator.gt, operator.gt: operator.le, operator.ge: operator.lt}
# SymPy leaves these alone, so they round as Python has. The names are among those that formulas.py knows.
_REAL_FUNCTIONS: dict[Any, Any] = {
    function: sympy.Function(name)
    for function, name in {
        operator.add: "FloatAdd",
        operator.sub: "FloatSub",
        operator.mul: "FloatMul",
        operator.truediv: "FloatTrueDiv",
        operator.pow: "FloatPow",
        math.sqrt: "OpaqueUnaryFn_sqrt",
        float: "ToFloat",
    }.items()
}


class Irregular(Exception):
    """The lengths do not have one form of the step. The text goes on from "the step"."""

    def __init__(self, text: str, site: Site | None) -> None:
        super().__init__(text)
        self.site = site


class Guard(NamedTuple):
    condition: Any
    site: Site


class Trends:
    def __init__(self, lengths: Sequence[str], points: Sequence[Sizes], decisions: Sequence[Decisions]) -> None:
        """After the first point comes one for each length, in which only that differs. The others are checks."""
        self.lengths, self.points, self.decisions = lengths, points, decisions

    def line(self, values: Sequence[Any]) -> Any:
        """The affine function that has these values at the points, or None. They may have other sizes' symbols."""
        if any(isinstance(it, float) and not math.isfinite(it) for it in values):
            return None
        exact = [sympy.Rational(it) if isinstance(it, int | float) else it for it in values]
        formula, first = exact[0], self.points[0]
        for name, point, value in zip(self.lengths, self.points[1:], exact[1:], strict=False):
            formula += (value - exact[0]) * (size_symbol(name) - first[name]) / (point[name] - first[name])
        formula = sympy.expand(formula)
        for point, value in zip(self.points, exact, strict=True):
            at = {size_symbol(name): sympy.Integer(point[name]) for name in self.lengths}
            if sympy.expand(formula.xreplace(at) - value) != 0:
                return None
        return formula

    def formula(self, values: Sequence[Any]) -> Any:
        """What the exported step computes in place of a number, or None."""
        if len({type(it) is float for it in values}) > 1:
            return None
        if are_same(values):
            return sympy.sympify(values[0])
        if type(values[0]) is float:
            return self._real(values, len(self.decisions[0].arithmetic))
        if type(values[0]) is bool or (line := self.line(values)) is None:
            return None
        numerator, denominator = line.as_numer_denom()  # a length may come in multiples
        return numerator if denominator == 1 else sympy.Function("FloorDiv")(numerator, denominator)

    def _real(self, values: Sequence[float], end: int) -> Any:
        """Looks for the arithmetic that has given them, among so many of the first places."""
        for at, place in enumerate(list(self.decisions[0].arithmetic)[:end]):
            own = [it.arithmetic[place] for it in self.decisions if place in it.arithmetic]
            if len(own) < len(values) or own[0].function not in _REAL_FUNCTIONS:
                continue
            results = [it.results() for it in own]
            if not all(value in some for value, some in zip(values, results, strict=True)):
                continue
            turns = [some.index(value) for value, some in zip(values, results, strict=True)]
            if all(it.is_geometric() and it.calls[0] == own[0].calls[0] for it in own):
                first, factor = own[0].calls[0]
                power = _applied(operator.pow, float(factor), self.formula([it + 1 for it in turns]))
                return _applied(operator.mul, power, first)
            columns = zip(*(it.calls[turn] for it, turn in zip(own, turns, strict=True)), strict=True)
            operands = [
                self._real(it, at) if type(it[0]) is float and not are_same(it) else self.formula(it) for it in columns
            ]
            if (found := _applied(own[0].function, *operands)) is not None:
                return found
        return None

    def guards(self) -> Iterator[Guard]:
        """The conditions under which the step's Python decides as it has at the points."""
        for place, _ in self._changes([it.uses for it in self.decisions]):
            raise Irregular("uses a number that changes with the length, other than by comparing it", place.site)
        for place, _ in self._changes([it.leftovers for it in self.decisions]):
            raise Irregular("goes through more of a list as the length grows", place.site)
        for place, sets in self._changes([it.indices for it in self.decisions]):
            indices, lengths = ([{pair[at] for pair in pairs} for pairs in sets] for at in (0, 1))
            if are_equal(lengths) and not are_equal(indices):
                raise Irregular("goes through more of a list as the length grows", place.site)
        for place, sets in self._changes([it.divisions for it in self.decisions]):
            yield from self._division(place, sets)
        for (place, relation), sets in self._changes([it.comparisons for it in self.decisions]):
            yield from self._comparison(place, relation, sets)

    def _changes(self, notes: Sequence[Mapping[Any, Any]]) -> Iterator[tuple[Any, list[Any]]]:
        """A place that some lengths never reach lies behind a decision that differs, which is the one to name."""
        for key in notes[0]:
            if all(key in it for it in notes) and not are_equal(values := [it[key] for it in notes]):
                yield key, values

    def _division(self, place: Place, sets: list[set[tuple[int, int]]]) -> Iterator[Guard]:
        pairs = [min(it) for it in sets]
        divisors = {divisor for it in sets for _, divisor in it}
        if place.part is operator.mod and len(divisors) == 1:
            remainders = [{a % b for a, b in it} for it in sets]
            if all(len(it) == abs(min(divisors)) for it in remainders):
                return  # a counter has been through its whole period, which the tape shows
        if max(map(len, sets)) == len(divisors) == 1 and (divisor := divisors.pop()) > 0:
            dividend, quotient = self.line([a for a, _ in pairs]), self.line([a // b for a, b in pairs])
            if dividend is not None and quotient is not None:
                rest = dividend - divisor * quotient
                yield from (Guard(it, place.site) for it in (rest >= 0, rest < divisor))
                return
        raise Irregular("takes a quotient or a remainder of a number that changes with the length", place.site)

    def _comparison(self, place: Place, relation: Callable[..., Any], sets: list[set[Any]]) -> Iterator[Guard]:
        """One instruction may hold a counter to several limits, each of which has outcomes of its own."""
        side = next((at for at in (1, 0) if are_equal([{pair[at] for pair in pairs} for pairs in sets])), None)
        groups: list[dict[Hashable, list[Any]]] = [defaultdict(list) for _ in sets]
        for own, pairs in zip(groups, sets, strict=True):
            for pair in pairs:
                own[None if side is None else pair[side], _outcome(relation, *pair)].append(pair[0] - pair[1])
        if not are_equal([it.keys() for it in groups]):
            raise Irregular("makes a comparison whose outcome changes", place.site)
        for key in groups[0]:
            differences, holds = [it[key] for it in groups], key[1]  # type: ignore[index]
            if relation in (operator.eq, operator.ne) and holds is not operator.eq and max(map(len, sets)) == 1:
                holds = sympy.Ne
            for ends in [min(it) for it in differences], [max(it) for it in differences]:
                if are_same(ends):
                    continue
                if (line := self.line(ends)) is None:
                    raise Irregular("compares a number that is not a linear function of the length", place.site)
                yield Guard(holds(line, 0), place.site)


def _applied(function: Any, *operands: Any) -> Any:
    return None if any(it is None for it in operands) else _REAL_FUNCTIONS[function](*operands)


def _outcome(relation: Callable[..., Any], a: Any, b: Any) -> Callable[..., Any]:
    """A relation that holds, and whose numbers form an interval."""
    if relation in _OPPOSITES:
        return relation if relation(a, b) else _OPPOSITES[relation]
    return operator.eq if a == b else operator.lt if a < b else operator.gt


def are_equal(values: Sequence[object]) -> bool:
    return all(it == values[0] for it in values)


def are_same(numbers: Sequence[object]) -> bool:
    """It tells 0.0 from -0.0, and finds a NaN equal to itself."""
    return len(set(map(repr, numbers))) == 1
