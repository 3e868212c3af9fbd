"""Prints graphs with PyTorch in the forms that people paste, and records what PyTorch computes for them.

Run it with PyTorch 2.14 and safetensors; it writes beside itself.
"""

import math
import re
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_leaves

HERE = Path(__file__).parent


def stored(value):
    dtype = torch.float64 if isinstance(value, float) else None
    return torch.as_tensor(value, dtype=dtype).detach().clone().contiguous()


def record(name, text, graph, *cases):
    (HERE / f"{name}.fx").write_text(text)
    names = [node.target for node in graph.graph.nodes if node.op == "placeholder"]
    attributes = [node.target for node in graph.graph.nodes if node.op == "get_attr"]
    if attributes:
        save_file({key: stored(getattr(graph, key)) for key in attributes}, HERE / f"{name}.safetensors")
    for index, args in enumerate(cases):
        inputs = dict(zip(names, tree_leaves(args), strict=True))
        before = {key: stored(value) for key, value in inputs.items()}
        results = enumerate(tree_leaves(graph(*args)))
        expected = {f"output{i}": stored(value) for i, value in results if value is not None}
        expected |= {key: stored(value) for key, value in inputs.items() if getattr(value, "_version", 0)}
        save_file(before, HERE / f"{name}.{index}.inputs.safetensors")
        save_file(expected, HERE / f"{name}.{index}.expected.safetensors")


def size_arithmetic(x, y, n):
    rows = x.shape[0]
    torch._check(rows > 1)
    numbers = [
        rows * 2 + 1,
        (n - rows) // 4,
        (n - rows) % 4,
        rows**2,
        -rows,
        rows / 3,
        torch.sym_max(rows, 7),
        torch.sym_min(rows, n),
        torch.sym_float(rows) * 1.5,
        torch.sym_int(rows * -1.25),
        math.ceil(rows / 4),
        math.floor(rows / -4),
        round(rows / 4),
        torch.sym_sqrt(rows),
        torch.sym_ite(rows > 7, rows, n),
        torch.sym_sum([rows, n, 1]),
        (rows > 7) | (n == 2),
        torch.sym_not(rows <= n),
        x.numel(),
    ]
    pairs = x.reshape(rows // 2, -1)[:, :n]
    return numbers, pairs, None, (x * y.sum().item()).masked_fill(x > 0, -math.inf), y.t().view(-1)


def nested(batch, weights):
    scaled = weights[0] * torch.tensor([1.0, 2.0])
    return {"sum": batch["x"] + scaled, "wide": (weights[1].to(torch.float64),)}


def python_calls(y, x):
    scores = torch.sigmoid(x @ y.transpose(0, 1)).sum(dim=1, keepdim=True)[1:].view(-1) / x.shape[0]
    y[0, 1:] = 7
    mixed = (1 - x) ** 2 % 0.75 + 2 / x // 0.5 - (+x).abs().max()
    mask = ~(x > 0) & (x >= -1) | (x == 2) ^ (x != 3)
    return (
        scores,
        mixed,
        mask.float(),
        x.where(mask, -x).T,
        F.softmax(F.relu(x), dim=-1)[None, ..., ::2],
        torch.cat([x, y], dim=0).reshape(x.shape[1:] + (-1,)).permute(1, 0),  # noqa: RUF005
        y[x.argmax(1), -1],
        x.std(1) * x.size(-1),
    )


def fused_adam(params, grads, means, squares, maxima, steps):
    options = {"beta1": 0.8, "beta2": 0.99, "weight_decay": 0.02, "eps": 1e-6, "maximize": False}
    return torch.ops.aten._fused_adam.default(
        params, grads, means, squares, maxima, steps, lr=0.05, amsgrad=False, **options
    )


def record_old_adam():
    """In the style of PyTorch 2.0, which also took a fifth list without amsgrad, and integer steps."""
    lists = [[torch.rand(3, 2) for _ in range(10)] for _ in range(5)]
    steps = [torch.tensor(i + 1) for i in range(10)]
    graph = make_fx(lambda flat: fused_adam(*(flat[i : i + 10] for i in range(0, 60, 10))), tracing_mode="fake")
    flat = tree_leaves([lists, steps])
    lines = graph(flat).print_readable(print_output=False).splitlines()
    inputs = lines[2].replace(";", ",")
    text = "\n".join([*lines[:2], f"{inputs} = {lines[4].split(' = ')[1]}", *lines[5:]]) + "\n"
    (HERE / "old_adam.fx").write_text(re.sub(r'"(\w+\[[^"]*)"', r"\1", text).replace("<lambda>", "wrapped"))
    save_file({f"flat_{i + 1}": x for i, x in enumerate(flat)}, HERE / "old_adam.0.inputs.safetensors")
    results = tree_leaves([fused_adam(*lists[:4], [], [step.float() for step in steps]), lists[4]])
    save_file({f"output{i}": x for i, x in enumerate(results)}, HERE / "old_adam.0.expected.safetensors")


def main():
    torch.manual_seed(0)
    cases = [(torch.randn(6, 4), torch.randn(5, 3).t(), 2), (torch.randn(10, 6), torch.randn(2, 4).t(), 9)]
    graph = make_fx(size_arithmetic, tracing_mode="symbolic")(*cases[0])
    text = graph.print_readable(print_output=False, include_stride=True, include_device=True, colored=True)
    record("coloured_sizes", text, graph, *cases)

    args = ({"x": torch.randn(2)}, [torch.randn(2), torch.randn(3)])
    graph = make_fx(nested, tracing_mode="fake")(*args)
    record("nested", graph.print_readable(print_output=False, expanded_def=True), graph, args)

    args = (torch.randn(5, 4), torch.randn(3, 4))
    graphs = []
    torch.compile(python_calls, backend=lambda graph, _: graphs.append(graph) or graph)(*map(stored, args))
    record("python_calls", graphs[0].code, graphs[0], args)
    record_old_adam()


if __name__ == "__main__":
    main()
