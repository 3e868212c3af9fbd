"""What the checks on PyTorch's databases share: running a scenario twice, comparing the runs, and the verdict.

A scenario is a generator `scenario(jit, widen)` that applies `jit` to a step, and yields what each call leaves. With
`widen` it does the same in f64, which settles whether a difference beyond the tolerance is just rounding.
"""

import collections
import functools
import random
import warnings
from collections.abc import Callable
from typing import NamedTuple

import stepjit
import torch
from raised import Raised
from support import eager
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only

FLOATS = {"f32": torch.float32, "f64": torch.float64}
WIDER = {torch.float32: torch.float64, torch.complex64: torch.complex128}
RTOL, ATOL = 1e-4, 1e-5
F64_TOLERANCE = 1e-7


class Entry(NamedTuple):
    name: str
    label: str  # of its dtype
    scenarios: Callable[[], list]
    compares_values: bool = True


def attempt(step, *arguments):
    """The databases have samples that eager mode rejects, and then stepjit must reject them too."""
    try:
        return step(*arguments)
    except stepjit.UnsupportedError:
        raise
    except Exception as error:
        return Raised(error)


def copied(value, widen=False):
    def copy(tensor):
        if tensor.layout is not torch.strided or tensor.is_conj() or tensor.is_neg() or tensor._is_zerotensor():
            return tensor
        if widen and tensor.dtype in WIDER:
            return tensor.detach().to(WIDER[tensor.dtype]).requires_grad_(tensor.requires_grad)
        storage = tensor.untyped_storage().clone()
        same = tensor.new_empty(0).set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())
        return same.requires_grad_(tensor.requires_grad)

    return tree_map_only(torch.Tensor, copy, value)


def run(scenario, jit, widen=False):
    """Gives, for each call, a copy of what it left and the generator's state."""
    torch.default_generator.manual_seed(0)
    return [(copied(seen), torch.get_rng_state()) for seen in scenario(jit, widen)]


def is_as_accurate(ours, theirs, find_exact):
    """Beyond the tolerance, a result is still right if it is about as near to f64's as eager's is."""
    if not isinstance(theirs, torch.Tensor) or ours.dtype not in WIDER or ours.shape != theirs.shape:
        return False
    exact = find_exact()
    if exact is None:
        return False
    differs = ~torch.isclose(ours, theirs, RTOL, ATOL, equal_nan=True)
    eager_error = (theirs - exact).detach().nan_to_num(0, 0, 0).abs().max()
    return bool(((ours - exact).abs()[differs] <= 2 * eager_error).all())


def compare_leaf(ours, theirs, entry, find_exact):
    if isinstance(theirs, torch.Tensor):
        facts = [(tensor.dtype, tensor.shape, tensor.requires_grad) for tensor in (ours, theirs)]
        assert facts[0] == facts[1], f"{facts[0]} is not {facts[1]}"
    if not isinstance(theirs, torch.Tensor | float):
        assert ours == theirs, f"{ours} is not {theirs}"
    elif entry.compares_values:
        rtol, atol = (F64_TOLERANCE, F64_TOLERANCE) if entry.label == "f64" else (RTOL, ATOL)
        try:
            torch.testing.assert_close(ours, theirs, rtol=rtol, atol=atol, equal_nan=True)
        except AssertionError:
            if not is_as_accurate(ours, theirs, find_exact):
                raise


def check_scenario(entry, scenario, jit):
    """Raises unless every call agrees with eager mode. Gives whether any call gave values that were compared."""
    expected, actual = run(scenario, eager), run(scenario, jit)
    wide = functools.cache(lambda: run(scenario, eager, widen=True))

    def find_exact(call, index):
        if not torch.equal(expected[0][1], expected[-1][1]):  # it draws, and would draw other numbers in f64
            return None
        leaves = tree_leaves(wide()[call][0])
        return leaves[index] if len(leaves) == len(tree_leaves(expected[call][0])) else None

    for call, ((ours, our_state), (theirs, their_state)) in enumerate(zip(actual, expected, strict=True)):
        (our_leaves, our_structure), (their_leaves, their_structure) = tree_flatten(ours), tree_flatten(theirs)
        assert our_structure == their_structure, f"call {call}: {ours!r:.200} is not {theirs!r:.200}"
        assert torch.equal(our_state, their_state), f"call {call}: the generator's state differs"
        for index, pair in enumerate(zip(our_leaves, their_leaves, strict=True)):
            try:
                compare_leaf(*pair, entry, functools.partial(find_exact, call, index))
            except AssertionError as error:
                raise AssertionError(f"call {call}, value {index}: {error}") from None
    results = [tree_leaves(seen[0]) for seen, _ in expected]
    return entry.compares_values and any(not isinstance(leaf, Raised) for leaves in results for leaf in leaves)


def check_entry(entry, limit=None, jit=stepjit.jit):
    """Gives the verdict and its cause, from at most `limit` scenarios."""
    before, is_checked = stepjit.stats(), False
    with warnings.catch_warnings(action="ignore"):
        scenarios = entry.scenarios()
        count = len(scenarios)
        for index in sorted(random.Random(0).sample(range(count), min(limit or count, count))):
            try:
                is_checked |= check_scenario(entry, scenarios[index], jit)
            except stepjit.UnsupportedError as error:
                return "refused", f"sample {index}: {error}"
            except Exception as error:
                return "wrong", f"sample {index}: {type(error).__name__}: {error}"
    after = stepjit.stats()
    if added := collections.Counter(after.fallbacks) - collections.Counter(before.fallbacks):
        return "fallback", ", ".join(added)
    if after.compiles == before.compiles:
        return "uncompiled", ""
    return "native" if is_checked else "unchecked", ""


def weights_for(output):
    """A gradient for it whose elements differ."""
    return (torch.arange(output.numel()) % 5 - 1.5).view(output.shape).to(output.dtype)


def differentiable(value):
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor) and leaf.requires_grad]
