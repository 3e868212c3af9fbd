"""Runs the fuzzer's programs in PyTorch's eager mode, for oracle.c, over the standard input and output.

Numbers are 64-bit, and a block of bytes follows its length. It first sends a 0, to say that it is ready.

    request  the source of transcript.h; the number of arguments; each one as a tensor
    reply    -1 if PyTorch refuses; else the number of results, each as a tensor or -1, and the arguments' memories
    tensor   its dtype, rank and offset; an argument whose memory it lies in, or -1; sizes; strides; for -1, a block
"""

import re
import struct
import sys
import warnings
from collections import Counter
from collections.abc import Iterable
from typing import Any

import torch

NAMES = ("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64")
DTYPES = [getattr(torch, name) for name in NAMES]
NO_TENSOR = NEW_MEMORY = REFUSED = -1
requests, replies = sys.stdin.buffer, sys.stdout.buffer


def receive(count: int) -> tuple[int, ...]:
    return struct.unpack(f"{count}q", requests.read(8 * count))


def send(numbers: Iterable[int]) -> None:
    replies.writelines(struct.pack("q", number) for number in numbers)


def bytes_of(tensor: torch.Tensor) -> memoryview:
    """All of its memory."""
    return memoryview(torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage()).numpy())


def shares_memory(a: torch.Tensor, b: object) -> bool:
    return isinstance(b, torch.Tensor) and a.untyped_storage()._cdata == b.untyped_storage()._cdata


def receive_argument(earlier: list[torch.Tensor]) -> torch.Tensor:
    dtype, rank, offset, argument = receive(4)
    sizes, strides = receive(rank), receive(rank)
    memory = torch.empty(receive(1), dtype=torch.uint8) if argument == NEW_MEMORY else earlier[argument]
    if argument == NEW_MEMORY:
        requests.readinto(bytes_of(memory))
    return torch.empty(0, dtype=DTYPES[dtype]).set_(memory.untyped_storage(), offset, sizes, strides)


def send_result(tensor: torch.Tensor | None, args: list[torch.Tensor]) -> None:
    if tensor is None:
        return send([NO_TENSOR])
    argument = next((i for i, arg in enumerate(args) if shares_memory(tensor, arg)), NEW_MEMORY)
    send([DTYPES.index(tensor.dtype), tensor.dim(), tensor.storage_offset(), argument, *tensor.shape, *tensor.stride()])
    if argument == NEW_MEMORY:
        send([tensor.untyped_storage().nbytes()])
        replies.write(bytes_of(tensor))


def call_host(name: str, x: torch.Tensor, tag: int = 0) -> torch.Tensor | None:
    """The functions of host.c."""
    if name == "fuzz.reverse_":
        x.copy_(x.flip(tuple(range(x.ndim))))
    return x.flip(tuple(range(x.ndim))).contiguous() if name == "fuzz.reversed" else None


def call_fourier(name: str, real: torch.Tensor, imag: torch.Tensor | None, dim: list[int], *options: Any) -> Any:
    """The transforms of algebra.c, which are along one dimension."""
    z, norm = torch.complex(real, torch.zeros_like(real) if imag is None else imag), options[0]
    if name == "stepjit.irfft":
        length = options[1]
        return torch.ops.aten._fft_c2r(z.narrow(*dim, 0, length // 2 + 1), dim, norm, length).contiguous()
    is_forward, is_onesided = options[1:]
    sums = torch.ops.aten._fft_c2c(z, dim, norm, is_forward)
    if is_onesided:
        sums = sums.narrow(*dim, 0, z.size(*dim) // 2 + 1)
    return sums.real.contiguous(), sums.imag.contiguous()


def call(name: str, *args: Any, **keywords: Any) -> Any:
    """Where a write overlaps what it reads, PyTorch refuses or depends on its order. stepjit reads first."""
    if name.startswith("fuzz."):
        return call_host(name, *args)
    if name.startswith("stepjit."):
        return call_fourier(name, *args)
    _, operator, *overload = name.split(".")
    if operator == "convolution" and args[0].shape[1] == 0:
        raise ValueError("a convolution of no channels, whose result would have none either")
    if operator.endswith("_"):
        args = (args[0], *(arg.clone() if shares_memory(args[0], arg) else arg for arg in args[1:]))
    packet = getattr(torch.ops.aten, operator)
    # stepjit's Tensor overloads also take numbers.
    return (packet if overload in ([], ["Tensor"]) else getattr(packet, overload[0]))(*args, **keywords)


def run(source: str, args: list[torch.Tensor]) -> list[torch.Tensor | None]:
    """Autograd saves copies, as stepjit does of what is later written."""
    names = {"torch": torch, "call": call, "args": args, "inf": torch.inf}
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: tensor.detach().clone(), lambda tensor: tensor):
        exec(source, names)
    return names["result"]


def answer(refusals: Counter[str]) -> None:
    source = requests.read(*receive(1)).decode()
    args: list[torch.Tensor] = []
    for _ in range(*receive(1)):
        args.append(receive_argument(args))
    try:
        results = run(source, args)
    except (RuntimeError, IndexError, ValueError) as error:
        refusals[re.sub(r"\d+", "N", str(error).partition("\n")[0])[:100]] += 1
        return send([REFUSED])
    send([len(results)])
    for result in results:
        send_result(result, args)
    for i, arg in enumerate(args):
        if not i or not shares_memory(arg, args[i - 1]):
            replies.write(bytes_of(arg))


def main() -> None:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    refusals: Counter[str] = Counter()
    send([0])
    replies.flush()
    while requests.peek(1):
        answer(refusals)
        replies.flush()
    for reason, count in refusals.most_common():
        print(f"PyTorch refused {count}: {reason}", file=sys.stderr)


if __name__ == "__main__":
    main()
