"""The arguments of a storm's calls. A call is plain data, so it can be built again, simplified and printed.

Most forms change only sizes, offsets and numbers, and a few also one tensor's layout or one pair's aliasing. If all
changed at once, no compiled code would ever be used twice.
"""

import collections
import enum
import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _torch
from .._tensors import flaw_of

Place = tuple[int, int]  # a leaf among the arguments and one of its dimensions, or _VALUE
_VALUE = -1  # the leaf is an int
_MOST_OFFSET = 3
_MOST_SPELLED_OUT = 32  # elements of a tensor in a printed program

# The printed program's version of `_elements`.
LIKE = """def like(example, count, seed):
    picks = torch.randint(example.numel(), (count,), generator=torch.Generator().manual_seed(seed))
    return example.detach().flatten()[picks]"""


class Twist(enum.Enum):
    TRANSPOSED, PADDED, STEPPED, BROADCAST = range(4)


@dataclass(frozen=True)
class Form:
    """How a call's arguments differ from the examples, but for their elements."""

    sizes: tuple[tuple[tuple[Place, ...], int], ...] = ()  # of places that belong together; the later prevails
    numbers: tuple[tuple[int, Any], ...] = ()  # by leaf
    twist: tuple[int, Twist, int] | None = None  # a leaf, and the dimension to broadcast
    alias: tuple[int, int] | None = None  # the second leaf lies in the memory of the first
    offsets: tuple[int, ...] = ()  # by leaf

    @property
    def novelty(self) -> str:
        """The likeliest reason why it needs new code."""
        kinds = {"aliasing": self.alias, "strides": self.twist, "sizes": self.sizes, "numbers": self.numbers}
        return next((kind for kind, differs in kinds.items() if differs), "another tier")

    def simpler(self) -> Iterator["Form"]:
        for name, plain in vars(Form()).items():
            if getattr(self, name) != plain:
                yield replace(self, **{name: plain})
        for at in range(len(self.numbers)):
            yield replace(self, numbers=self.numbers[:at] + self.numbers[at + 1 :])


class Call(NamedTuple):
    form: Form
    seed: int  # of its elements


class _Window(NamedTuple):
    memory: int  # the leaf that owns it
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @property
    def end(self) -> int:
        steps = sum((size - 1) * stride for size, stride in zip(self.sizes, self.strides, strict=True))
        return self.offset + (1 + steps if all(self.sizes) else 0)


class Source(str):
    """It prints as it is, inside any container."""

    __repr__ = str.__str__


def _vary_integer(dice: random.Random, example: int) -> int:
    if dice.randrange(3) == 0 or abs(example) > 1 << 31:
        return example
    if dice.randrange(6) == 0:
        return dice.randrange(2)
    return dice.randint(2 * example, 0) if example < 0 else dice.randint(1, 2 * example + 1)


def _vary_number(dice: random.Random, example: bool | int | float) -> bool | int | float:
    if isinstance(example, int):
        return dice.random() < 0.5 if isinstance(example, bool) else _vary_integer(dice, example)
    special = dice.choice((0.0, -0.0, math.nan, 1.0, -example))
    return dice.choice((example, special, 2 * dice.random() * (example or 1)))


def _elements(example: Tensor, count: int, seed: int) -> Tensor:
    """They are drawn from the example's, so labels stay in range and variances positive."""
    if not example.numel():
        return torch.zeros(count, dtype=example.dtype)
    picks = torch.randint(example.numel(), (count,), generator=torch.Generator().manual_seed(seed))
    return example.detach().flatten()[picks]


def _strides(example: Tensor, sizes: tuple[int, ...], twist: Twist | None, dim: int) -> tuple[int, ...]:
    inner_first = sorted(range(example.ndim), key=lambda d: (example.stride(d), -d), reverse=twist is Twist.TRANSPOSED)
    strides, inside = [0] * example.ndim, 2 if twist is Twist.STEPPED else 1
    for d in inner_first:
        strides[d] = 0 if twist is Twist.BROADCAST and d == dim else inside
        inside *= max(1, sizes[d]) + (twist is Twist.PADDED and d == inner_first[0])
    return tuple(strides)


def _literal(value: Any) -> Source:
    return Source(repr(value) if type(value) is not float or math.isfinite(value) else f'float("{value}")')


class Cases:
    """Variations on the examples. Parameters, and leaves that are neither tensors nor numbers, stay as they are."""

    def __init__(self, examples: tuple[Any, ...]) -> None:
        self.leaves, self._structure = _torch.pytree.tree_flatten(examples)
        self._tensors = {
            at: leaf.detach().clone()
            for at, leaf in enumerate(self.leaves)
            if type(leaf) is Tensor and not flaw_of(leaf)
        }
        self.given: dict[Place, int] = {
            (at, dim): size for at, tensor in self._tensors.items() for dim, size in enumerate(tensor.shape)
        }
        self.given |= {(at, _VALUE): leaf for at, leaf in enumerate(self.leaves) if type(leaf) is int}
        self.groups: list[tuple[Place, ...]] = []

    def constants(self) -> dict[str, object]:
        """The leaves that every call shares."""
        return {f"examples[{at}]": leaf for at, leaf in enumerate(self.leaves) if at not in self._tensors}

    def find_groups(self, accepts: Callable[[Form], bool]) -> None:
        """Asks the step which sizes vary together: all that are equal, or else those in one dimension, or else one."""
        left = dict(self.given)
        for key in (lambda place: 0, lambda place: max(place[1], 0), lambda place: place):
            candidates = collections.defaultdict(list)
            for place, size in left.items():
                candidates[size, key(place)].append(place)  # type: ignore[no-untyped-call]
            for (size, _), places in candidates.items():
                if any(
                    accepts(Form(((tuple(places), other),))) for other in (2 * size or 2, size // 2, size + 1) if other
                ):
                    self.groups.append(tuple(places))
                    for place in places:
                        del left[place]

    def draw_form(self, dice: random.Random) -> Form:
        """Now and then one size goes its own way, which tests what has been baked in or must be refused."""
        groups = list(self.groups)
        if self.given and dice.randrange(8) == 0:
            groups.append((dice.choice(list(self.given)),))
        sizes = [(group, _vary_integer(dice, self.given[group[0]])) for group in groups]
        numbers = [(at, _vary_number(dice, leaf)) for at, leaf in enumerate(self.leaves) if type(leaf) in (bool, float)]
        tensors, twist, alias = list(self._tensors), None, None
        if tensors and dice.randrange(4) == 0:
            leaf = dice.choice(tensors)
            twist = leaf, dice.choice(list(Twist)), dice.randrange(self._tensors[leaf].ndim or 1)
        pairs = [(a, b) for a in tensors for b in tensors if a < b and self.leaves[a].dtype == self.leaves[b].dtype]
        if pairs and dice.randrange(6) == 0:
            alias = dice.choice(pairs)
        offsets = tuple(dice.choice((0, dice.randint(0, _MOST_OFFSET))) for _ in self.leaves)
        return Form(tuple(it for it in sizes if it[1] != self.given[it[0][0]]), tuple(numbers), twist, alias, offsets)

    def smaller(self, form: Form) -> Iterator[Form]:
        for group in self.groups:
            size = dict(form.sizes).get(group, self.given[group[0]])
            for other in sorted({other for other in (1, 2, 3, size // 2) if 0 < other < size}):
                yield replace(form, sizes=((group, other), *(it for it in form.sizes if it[0] != group)))

    def _plain_leaves(self, form: Form) -> list[Any]:
        """With a window in the place of each tensor."""
        sizes = self.given | {place: size for group, size in form.sizes for place in group}
        leaves = [dict(form.numbers).get(at, sizes.get((at, _VALUE), leaf)) for at, leaf in enumerate(self.leaves)]
        for at, example in self._tensors.items():
            shape = tuple(sizes[at, dim] for dim in range(example.ndim))
            twist, dim = form.twist[1:] if form.twist and form.twist[0] == at else (None, 0)
            memory = form.alias[0] if form.alias and form.alias[1] == at else at
            leaves[at] = _Window(memory, shape, _strides(example, shape, twist, dim), (form.offsets or {at: 0})[at])
        for at in self._tensors:  # a tensor that is given twice stays one
            leaves[at] = leaves[next(first for first in self._tensors if self.leaves[first] is self.leaves[at])]
        return leaves

    def _lengths(self, leaves: list[Any]) -> dict[int, int]:
        lengths: dict[int, int] = {}
        for window in (leaves[at] for at in self._tensors):
            lengths[window.memory] = max(lengths.get(window.memory, 0), window.end + bool(window.offset))
        return lengths

    def build(self, call: Call) -> tuple[tuple[Any, ...], dict[str, Tensor]]:
        """The arguments, and all the memory that they lie in, so that a write between their elements shows."""
        leaves = self._plain_leaves(call.form)
        memories = {at: _elements(self._tensors[at], n, call.seed + at) for at, n in self._lengths(leaves).items()}
        tensors: dict[_Window, Tensor] = {}  # equal windows are one tensor
        for at in self._tensors:
            window = leaves[at]
            if window not in tensors:
                view = memories[window.memory].as_strided(*window[1:])
                tensors[window] = view.detach().requires_grad_(self.leaves[at].requires_grad)
            leaves[at] = tensors[window]
        named = {f"the memory of argument {at}": memory for at, memory in memories.items()}
        return _torch.pytree.tree_unflatten(leaves, self._structure), named

    def source(self, call: Call) -> tuple[list[str], str]:
        """What `build` does, as lines of Python and then the text between a call's parentheses."""
        leaves, lines, names = self._plain_leaves(call.form), [], dict[_Window, Source]()
        for at, length in self._lengths(leaves).items():
            example = self._tensors[at]
            if length <= _MOST_SPELLED_OUT or not example.numel():
                elements = [_literal(it) for it in _elements(example, length, call.seed + at).tolist()]
                lines.append(f"memory{at} = torch.tensor({elements}, dtype={example.dtype})")
            else:
                lines.append(f"memory{at} = like(examples[{at}], {length}, {call.seed + at})")
        for at, leaf in enumerate(leaves):
            if at not in self._tensors:
                is_plain = leaf is None or type(leaf) in (bool, int, float, str)
                leaves[at] = _literal(leaf) if is_plain else Source(f"examples[{at}]")
                continue
            if leaf not in names:
                names[leaf] = Source(f"arg{at}")
                ending = ".detach().requires_grad_()" * self.leaves[at].requires_grad
                lines.append(f"arg{at} = memory{leaf.memory}.as_strided{leaf[1:]}{ending}")
            leaves[at] = names[leaf]
        return lines, ", ".join(map(repr, _torch.pytree.tree_unflatten(leaves, self._structure)))

    def describe(self, call: Call) -> str:
        """As in "float32[3, 4] with strides [1, 3], 0.5"."""
        parts = []
        for at, leaf in enumerate(self._plain_leaves(call.form)):
            if at in self._tensors:
                dtype = str(self.leaves[at].dtype).removeprefix("torch.")
                place = f" in the memory of argument {leaf.memory}" * (leaf.memory != at)
                parts.append(f"{dtype}{list(leaf.sizes)} with strides {list(leaf.strides)} at {leaf.offset}{place}")
            else:
                parts.append(repr(leaf) if type(leaf) in (bool, int, float) else type(leaf).__name__)
        return ", ".join(parts)
