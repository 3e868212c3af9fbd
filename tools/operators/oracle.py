"""Records what eager PyTorch computes for the examples of the operator table.

It reads the output of `stepjit_operators cases`, and prints the fixture of tests/lib/ops/pytorch_test.c: a
line for each example, with a field for each variant. With --show, it prints results and errors for people instead.

A field has a word for each result, and then one for each argument's memory that was written:

    f32[2,3]/1,2=1,-0.5,nan*4   dtype, sizes, strides unless it is contiguous, and the elements; `*4` repeats one
    f32[2,3]=^1                 the elements are those of the line's list number 1, counting from 0
    f32[2,3]                    the elements are random

A complex element is two numbers.

In place of the words, `!` says that PyTorch refuses the call, and `?` that it only lacks a kernel for the dtype,
or a derivative.
"""

import argparse
import itertools
import json
import re
import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

SHORT_NAMES = {
    torch.bool: "b8",
    torch.uint8: "u8",
    torch.int8: "i8",
    torch.int16: "i16",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
    torch.complex32: "c32",
    torch.complex64: "c64",
    torch.complex128: "c128",
}
DIGITS = {torch.float64: 11, torch.float32: 7, torch.float16: 4, torch.bfloat16: 3}
ABORTS_ON_INTEGERS = {"aten::smooth_l1_loss_backward"}
LACKS_KERNEL = re.compile(
    r"not implemented for '\w+'|derivative for .* is not implemented|is not differentiable with"
    r"|does not support automatic differentiation for outputs with complex"
)
REFUSALS = (RuntimeError, IndexError, TypeError, ValueError, ZeroDivisionError)


@dataclass
class Arguments:
    """Builds a call's arguments, and remembers the tensors among them."""

    clones_leaves: bool
    leaves: list[torch.Tensor] = field(default_factory=list)
    memories: list[torch.Tensor] = field(default_factory=list)

    def build(self, spec: Any) -> Any:
        if isinstance(spec, list):
            return [self.build(item) for item in spec]
        if not isinstance(spec, dict):
            return spec
        if "name" in spec:
            return getattr(torch, spec["name"].removeprefix("torch."))
        if "parts" in spec:
            return complex(*spec["parts"])
        dtype = getattr(torch, spec["dtype"])
        memory = torch.tensor(spec["memory"], dtype=dtype.to_real()).view(dtype)
        self.memories.append(memory)
        tensor = memory.as_strided(spec["sizes"], spec["strides"], spec["offset"]).detach()
        if not spec["requires_grad"]:
            return tensor
        self.leaves.append(tensor.requires_grad_())
        return tensor.clone() if self.clones_leaves else tensor


def as_reals(tensor: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def elements_of(tensor: torch.Tensor, lists: list[str]) -> str:
    """`lists` are those that the line has spelled out so far."""
    tensor = as_reals(tensor)
    digits = DIGITS.get(tensor.dtype)
    # The largest f64 would round up to infinity.
    texts = (
        f"{value:.{digits if abs(value) < 1e308 else 17}g}" if digits else str(int(value))
        for value in tensor.flatten().tolist()
    )
    runs = ((text, len(list(run))) for text, run in itertools.groupby(texts))
    text = ",".join(text if count == 1 else f"{text}*{count}" for text, count in runs)
    if text in lists:
        return f"^{lists.index(text)}"
    lists.append(text)
    return text


def label_of(tensor: torch.Tensor, *, with_strides: bool) -> str:
    text = f"{SHORT_NAMES[tensor.dtype]}[{','.join(map(str, tensor.shape))}]"
    if with_strides and not tensor.is_contiguous():
        steps = (step if size > 1 else 0 for size, step in zip(tensor.shape, tensor.stride(), strict=True))
        text += "/" + ",".join(map(str, steps))
    return text


def leaves_of(result: Any) -> Iterator[torch.Tensor]:
    """Numbers count as 0-d tensors."""
    if isinstance(result, list | tuple):
        for item in result:
            yield from leaves_of(item)
    elif isinstance(result, torch.Tensor):
        yield result
    elif result is not None:
        yield torch.tensor(result, dtype=torch.float64 if isinstance(result, float) else None)


def weights_like(tensor: torch.Tensor, salt: int) -> torch.Tensor:
    steps = (torch.arange(tensor.numel()) * 5 + salt) & 15
    return (steps.to(tensor.dtype) / 8 - 0.9375).view(tensor.shape)


def gradients(op: Any, result: Any, leaves: list[torch.Tensor]) -> list[torch.Tensor]:
    outputs = list(leaves_of(result[0] if len(op._schema.returns) > 1 else result))
    outputs = [as_reals(output) for output in outputs if output.requires_grad]
    if not outputs:
        return [torch.zeros_like(leaf) for leaf in leaves]
    seeds = [weights_like(output, i) for i, output in enumerate(outputs)]
    # A gradient that is known to be zero has no storage until it is cloned.
    return [grad.clone() for grad in torch.autograd.grad(outputs, leaves, seeds, materialize_grads=True)]


def compute(op: Any, variant: str, specs: list[Any]) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
    """The results, and the memories of the arguments that were written."""
    arguments = Arguments(op._schema.is_mutable)
    positional, keywords = [], {}
    for spec in specs:
        if isinstance(spec, dict) and "keyword" in spec:
            keywords[spec["keyword"]] = arguments.build(spec["value"])
        else:
            positional.append(arguments.build(spec))
    before = [memory.clone() for memory in arguments.memories]
    is_uninitialised = "empty" in op.name() or ("resize" in op.name() and not positional[0].numel())
    result = op(*positional, **keywords)
    if variant.endswith("grad"):
        return gradients(op, result, arguments.leaves), []
    if is_uninitialised:
        return [result.zero_()], []
    pairs = zip(before, arguments.memories, strict=True)
    written = [new for old, new in pairs if not torch.equal(old.view(torch.uint8), new.view(torch.uint8))]
    return list(leaves_of(result)), written


def outcome(op: Any, variant: str, specs: list[Any], lists: list[str], *, shows: bool) -> str:
    if op.name() in ABORTS_ON_INTEGERS and variant[0] in "iu":
        return "?"
    try:
        results, written = compute(op, variant, specs)
    except REFUSALS as error:
        mark = "?" if LACKS_KERNEL.search(str(error)) else "!"
        return f"{mark} {error}" if shows else mark
    if shows:
        return f"{results} {written}\n"
    is_fixed = torch.Tag.nondeterministic_seeded not in op.tags or not draws(op, specs)
    words = [(label_of(x, with_strides=not variant.endswith("grad")), x) for x in results] + [
        ("wrote", x) for x in written
    ]
    return " ".join(f"{label}={elements_of(x, lists)}" if is_fixed else label for label, x in words)


def draws(op: Any, specs: list[Any]) -> bool:
    """Whether this call takes random numbers, which attention without dropout does not."""
    state = torch.get_rng_state()
    compute(op, "f32", specs)
    return not torch.equal(state, torch.get_rng_state())


def essence(schema: Any) -> str:
    """Leaves out whether running statistics and step counts are written, on which ATen is inconsistent."""
    return re.sub(r"\(\w!\)(?=\?|\[\] state_steps)", "", str(schema)).removesuffix(" self_out")


def find_operator(key: str, schema: str) -> Any:
    """PyTorch's operator, which must have our schema."""
    _, name, overload = key.partition("#")[0].split(".")
    op = getattr(getattr(torch.ops.aten, name), overload)
    if essence(torch._C.parse_schema(schema)) != essence(op._schema):
        raise AttributeError(f"the schema should be {op._schema}")
    return op


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--show", action="store_true", help="print whole results and errors")
    shows = parser.parse_args().show
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch.set_printoptions(precision=8, linewidth=200)
    print(f"# What PyTorch {torch.__version__} computed. `tools/dev operators` writes this file.")
    faults = set()
    for example in map(json.loads, sys.stdin):
        if not example["key"].startswith("aten."):
            continue
        try:
            op = find_operator(example["key"], example["schema"])
        except AttributeError as error:
            faults.add(f"{example['schema']}: {error}")
            continue
        lists: list[str] = []
        fields = [
            f"{name}:{outcome(op, name, specs, lists, shows=shows)}" for name, specs in example["variants"].items()
        ]
        print(example["key"], *fields, sep="|")
    for fault in sorted(faults):
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
