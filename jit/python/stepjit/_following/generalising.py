"""Makes one path of recordings that differ only in sizes and numbers."""

import array
import dataclasses
from collections.abc import Sequence
from typing import Any

import torch

from .._native import Path
from .._tape import Operation, slots_in
from . import graphs, rules
from .paths import FIXED, INTEGER, REAL, SIZE, Call, Fresh, Plan, Recording
from .shapes import Shapes
from .terms import Column, Term, Terms, Unexplained, varies


class Generaliser:
    """It goes through the calls in order, so a term rests only on words that a run has by the time it is needed."""

    def __init__(self, recordings: Sequence[Recording]) -> None:
        self.recordings, self.latest = recordings, recordings[-1]
        self.terms = Terms(len(recordings))
        self.shapes = Shapes([recording.tape for recording in recordings], self.terms)
        self.columns: list[Column] = list(zip(*(recording.words for recording in recordings), strict=True))
        self.is_fixed = bytes([not varies(column) for column in self.columns])
        self.checkpoints = array.array("q")
        self.spare_bytes = 0
        self._words = self._operations = 0  # that have been dealt with

    def path(self) -> Path:
        """Raises Unexplained."""
        calls = tuple(map(self._call, zip(*(recording.calls for recording in self.recordings), strict=True)))
        tables = bytes(self.latest.words), self.is_fixed, bytes(self.checkpoints), bytes(self.terms.program)
        return Path(calls, tuple(map(Call.shortcut, calls)), *tables)

    def _call(self, calls: Sequence[Call]) -> Call:
        call, terms = calls[-1], self.terms
        operations = self.latest.tape.operations[self._operations : call.extent.operations]
        self._operations = call.extent.operations
        self._open_words(call.extent.argument_words, operations)
        bounds = self._merge([each.bounds for each in calls])
        for pairs in zip(*(each.bounds for each in calls), strict=True):
            if varies(pairs):
                terms.keep_order(*zip(*pairs, strict=True))
        if len(terms) and not call.really_runs:
            self._infer(call, operations)
        merged = dataclasses.replace(
            call,
            bounds=bounds,
            results=self._merge([each.results for each in calls]),
            supplies=self._merge([each.supplies for each in calls]),
            plan=call.plan and self._plan([each.plan for each in calls if each.plan]),
        )
        self.checkpoints.extend((self._words, len(terms)))
        self._open_words(call.extent.words, operations)
        self.checkpoints.extend((self._words, len(terms)))
        return merged

    def _open_words(self, end: int, operations: list[Operation]) -> None:
        kinds, start, self._words = self.latest.kinds, self._words, end
        if all(self.is_fixed[start:end]):
            return
        shape: list[Column] = []
        for position in range(start, end):
            kind, column = kinds[position], self.columns[position]
            if kind == SIZE:
                shape.append(column)
            elif shape:
                self.terms.add_shape(tuple(shape))
                shape.clear()
            if self.is_fixed[position]:
                continue
            if kind == FIXED or not self._takes_any(kind, column, operations):
                raise Unexplained
            (self.terms.add_real if kind == REAL else self.terms.add_integer)(position, column)

    def _takes_any(self, kind: int, column: Column, operations: list[Operation]) -> bool:
        """Whether PyTorch only passes the word on, so that other values would make the same operations."""
        if kind == REAL:
            return rules.takes_any_numbers(operations)
        if kind != INTEGER or self.terms.knows(column) or rules.takes_any_numbers(operations):
            return True
        return any(column in self.shapes.literals_of(operation) for operation in operations)

    def _infer(self, call: Call, operations: list[Operation]) -> None:
        """A gradient has the sizes of what it is the gradient of."""
        if rules.chooses_by_size(call.function, call.operand_count()):
            slots = slots_in(tuple([(operation.args, operation.results) for operation in operations]))
            if any(varies(size) for slot in slots for size in self.shapes.sizes(slot)):
                raise Unexplained
        for operation in operations:
            (self.shapes.note if call.function is graphs.differentiate else self.shapes.infer)(operation)

    def _plan(self, plans: list[Plan]) -> Plan:
        plan, made = plans[-1], [each.made for each in plans]
        if plan.family is None:
            return dataclasses.replace(plan, numbers=self._merge([each.numbers for each in plans]))
        program, shapes, origins = plan.family.program, self.shapes, plan.origins
        if len(self.terms):  # the program may take a literal to be equal to a size
            for slot in origins:
                if slot in self.latest.tape.literals:
                    self.terms.explain(shapes.literal(slot))
        columns = [
            shapes.sizes(origins[first[0]])[first[1]] if isinstance(first, tuple) else shapes.literal(origins[first])
            for first, *_ in program.passed
        ]
        numbers = tuple(map(self.terms.explain, columns))
        return dataclasses.replace(plan, code=program.run, made=self._merge(made), numbers=numbers)

    def _merge(self, nests: Sequence[Any]) -> Any:
        """One nest with terms where the numbers of these differ."""
        last = nests[-1]
        if type(last) in (int, float):
            return self.terms.explain(tuple(nests))
        if type(last) is Fresh and all(type(nest) is Fresh for nest in nests):
            return self._with_spares(Fresh(*self._merge([tuple(nest[:-1]) for nest in nests])))
        if not isinstance(last, tuple | list):
            if not all(_is_same(nest, last) for nest in nests):
                raise Unexplained
            return last
        if not all(isinstance(nest, tuple | list) and len(nest) == len(last) for nest in nests):
            raise Unexplained
        items = map(self._merge, zip(*nests, strict=True))
        return type(last)(*items) if hasattr(last, "_fields") else list(items) if type(last) is list else tuple(items)

    def _with_spares(self, recipe: Fresh) -> Fresh:
        is_of_one_size = Term not in map(type, recipe.sizes + recipe.strides)
        if not (is_of_one_size and recipe.may_be_spare()) or recipe.root in self.latest.given:
            return recipe
        self.spare_bytes += recipe.nbytes
        return recipe._replace(spares=[])


def _is_same(a: Any, b: Any) -> bool:
    """A constant that a call makes for itself is supplied by its `clone`."""
    tensors = [getattr(each, "__self__", None) for each in (a, b)]
    if a is b or not all(isinstance(tensor, torch.Tensor) for tensor in tensors):
        return bool(a == b)
    return torch.equal(*tensors)  # type: ignore[arg-type]
