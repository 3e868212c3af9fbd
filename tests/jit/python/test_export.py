"""Step.export: its state, sizes and options. The objects are held to eager PyTorch and to the JIT."""

import copy
import ctypes
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import stepjit
import torch
import torch.distributed as dist
import torch.nn.functional as F
from exporting import BATCH, Exported, Refused, assert_state, convnet, images
from safetensors.torch import save_file
from support import batch, classifier, training
from torch import nn

pytestmark = pytest.mark.filterwarnings("error:the exported step")


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_training_goes_on_as_in_pytorch(tmp_path, memory_format):
    model = convnet().to(memory_format=memory_format)
    groups = [{"params": model[:2].parameters()}, {"params": model[4].parameters(), "lr": 0.03}]
    optimizer = torch.optim.Adam(groups, lr=0.01, weight_decay=0)
    step = training(model, optimizer)
    step(*images(6))
    dynamic = {"x": {0: BATCH}, "y": {0: BATCH}}
    exported = Exported(stepjit.jit(step, model, optimizer), tmp_path, *images(6), dynamic=dynamic, results=["loss"])
    for count, lr in (6, 0.01), (40, 0.005), (3, 0.002):
        (x, y), loss = images(count), torch.empty(())
        exported(batch=count, x=x, y=y, loss=loss, lr=lr, weight_decay_1=0.5, beta1_1=0.8)
        optimizer.param_groups[0]["lr"] = lr
        optimizer.param_groups[1] |= {"weight_decay": 0.5, "betas": (0.8, 0.999)}
        torch.testing.assert_close(loss, step(x, y))
    assert_state(exported.saved(), model, optimizer, rtol=1e-4, atol=1e-5)


def test_the_bits_are_those_of_the_jit(tmp_path):
    model = convnet()
    optimizer = torch.optim.AdamW(model.parameters())
    step, (x, y), loss = stepjit.jit(training(model, optimizer), model, optimizer), images(9), torch.empty(())
    exported = Exported(step, tmp_path, x, y)
    for _ in range(3):
        exported(x=x, y=y, output0=loss)
        assert torch.equal(loss, step(x, y))
    assert_state(exported.saved(), model, optimizer, rtol=0, atol=0)


def test_activations_that_are_large_enough_to_be_computed_twice(tmp_path):
    model = nn.Sequential(nn.Linear(4, 1024), nn.GELU(), nn.Linear(1024, 3))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    x, y, loss = torch.randn(128, 4), torch.randint(3, (128,)), torch.empty(())
    step = training(model, optimizer)
    exported = Exported(stepjit.jit(step, model, optimizer), tmp_path, x, y)
    exported(x=x, y=y, output0=loss)
    torch.testing.assert_close(loss, step(x, y))
    assert_state(exported.saved(), model, optimizer)


class Sequences(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.out = nn.Embedding(20, 32), nn.Linear(32, 3)
        self.block = nn.TransformerEncoderLayer(32, 2, 128, dropout=0, batch_first=True)

    def forward(self, x):
        return self.out(self.block(self.tokens(x)).mean(1))


def normalised():
    layers = nn.Conv1d(2, 16, 5, bias=False), nn.BatchNorm1d(16), nn.Tanh(), nn.Conv1d(16, 3, 3)
    return nn.Sequential(*layers, nn.AdaptiveAvgPool1d(1), nn.Flatten())


@pytest.mark.parametrize(
    ("make", "draw", "limit"),
    [
        (normalised, lambda count: torch.randn(count, 2, 200), 400_000),
        (Sequences, lambda count: torch.randint(20, (count, 48)), 800_000),
    ],
)
def test_a_bounded_workspace_trains_as_pytorch_does_at_any_batch(tmp_path, make, draw, limit):
    model = make()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    step, rows = training(model, optimizer), {0: stepjit.Dim("batch", min=2, max=16)}
    example, dynamic = (draw(16), torch.randint(3, (16,))), {"x": rows, "y": rows}
    exported = Exported(stepjit.jit(step, model, optimizer), tmp_path, *example, dynamic=dynamic, max_workspace=limit)
    header = (tmp_path / "step.h").read_text()
    assert "micro-batches" in header
    assert sum(map(int, re.search(r"_FOR\(threads\) \((\d+) \+ (\d+)", header).groups())) <= limit
    for count in 16, 2, 11:
        x, y, loss = draw(count), torch.randint(3, (count,)), torch.empty(())
        exported(batch=count, x=x, y=y, output0=loss)
        torch.testing.assert_close(loss, step(x, y))
    assert_state(exported.saved(), model, optimizer)


def test_an_export_changes_nothing_and_repeats_itself(tmp_path):
    model = nn.Sequential(convnet(), nn.Dropout())
    optimizer = torch.optim.Adam(model.parameters())
    step, batch = stepjit.jit(training(model, optimizer), model, optimizer), images(4)
    weights, random, contents = copy.deepcopy(model.state_dict()), torch.get_rng_state(), []
    for _ in range(2):
        step.export(tmp_path / "step.o", *batch, dynamic={"x": {0: BATCH}, "y": {0: BATCH}})
        contents.append({path.name: path.read_bytes() for path in tmp_path.iterdir()})
    assert contents[0] == contents[1]
    assert sorted(contents[0]) == ["step.h", "step.o", "step.safetensors"]
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), random)
    assert not optimizer.state
    assert all(parameter.grad is None for parameter in model.parameters())


def test_random_state_advances(tmp_path):
    exported = Exported(stepjit.jit(lambda x: F.dropout(x)), tmp_path, torch.ones(200))
    x, draws = torch.ones(200), torch.empty(2, 200)
    for draw in draws:
        exported(x=x, output0=draw)
    assert not torch.equal(*draws)
    assert set(draws.flatten().tolist()) == {0, 2}
    assert list(exported.saved()) == ["random/state"]


def test_numbers_that_python_derives_from_sizes_follow_them(tmp_path):
    def function(batch):
        rows, length, width = batch["x"].shape
        flat = batch["x"].view(rows * length, width)[: rows * length - 1]
        return {"mean": flat.sum(0) * (1 / (rows * length)), "ramp": torch.arange(length // 2), "count": rows}

    dims = {0: stepjit.Dim("rows", min=2), -2: stepjit.Dim("length", multiple_of=2)}
    exported = Exported(stepjit.jit(function), tmp_path, {"x": torch.randn(3, 4, 5)}, dynamic={"batch": dims})
    x = torch.randn(17, 30, 5)
    results = {"mean": torch.empty(5), "ramp": torch.empty(15, dtype=torch.int64), "count": torch.tensor(0)}
    exported(rows=17, length=30, batch_x=x, **results)
    torch.testing.assert_close(results, function({"x": x}) | {"count": torch.tensor(17)})
    with pytest.raises(Refused, match="length % 2 == 0, but length is 3"):
        exported(length=3, batch_x=x, **results)


def test_numeric_arguments_are_fields_and_their_tests_are_guards(tmp_path):
    def function(x, scale, shift):
        return x * (scale * 2) + round(shift) if scale > 1 else x + shift

    x, result = torch.randn(4), torch.empty(4)
    exported = Exported(stepjit.jit(function), tmp_path, x, 1.5, 2.25)
    exported(x=x, scale=4.0, output0=result)
    torch.testing.assert_close(result, function(x, 4.0, 2.25))
    with pytest.raises(Refused, match=r"but scale is 0\.5"):
        exported(x=x, scale=0.5, output0=result)


def test_a_branch_on_data_is_checked(tmp_path):
    x, result = torch.ones(3), torch.empty(3)
    exported = Exported(stepjit.jit(lambda x: x * 2 if x.sum() > 0 else x), tmp_path, x)
    exported(x=x, output0=result)
    assert result.tolist() == [2, 2, 2]
    with pytest.raises(Refused, match="takes another branch"):
        exported(x=x.neg_(), output0=result)


def test_a_size_of_one_is_left_out_if_pytorch_treats_it_apart(tmp_path):
    norm = nn.BatchNorm1d(3)
    with pytest.warns(UserWarning, match="needs n to be at least 2"):
        stepjit.jit(norm, norm).export(tmp_path / "a.o", torch.randn(4, 3), dynamic={"input": {0: stepjit.Dim("n")}})
    assert "2 <= n\n" in (tmp_path / "a.h").read_text()


def test_a_python_test_of_a_size_is_a_guard(tmp_path):
    def function(x):
        return x * (1 / x.size(0)) if x.size(0) < 1000 else x

    dynamic = {"x": {0: stepjit.Dim("n", max=5000)}}
    with pytest.warns(UserWarning, match="holds only where n < 1000"):
        exported = Exported(stepjit.jit(function), tmp_path, torch.randn(6), dynamic=dynamic)
    x, result = torch.randn(1000), torch.empty(1000)
    for n in 1, 999:
        exported(n=n, x=x, output0=result)
        torch.testing.assert_close(result[:n], function(x[:n]))
    with pytest.raises(Refused, match="needs n < 1000, but n is 1000"):
        exported(n=1000, x=x, output0=result)


def test_a_transformer_takes_any_batch_and_length(tmp_path):
    model = nn.Sequential(nn.Embedding(9, 8), nn.TransformerEncoderLayer(8, 2, 16, 0, batch_first=True))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    step = training(lambda x: model(x).mean(1), optimizer)
    batch, length = stepjit.Dim("batch", min=2), stepjit.Dim("length", min=2)
    example = torch.randint(9, (4, 4)), torch.randint(8, (4,))
    dynamic = {"x": {0: batch, 1: length}, "y": {0: batch}}
    exported = Exported(stepjit.jit(step, model, optimizer), tmp_path, *example, dynamic=dynamic)
    for sizes in (3, 11), (17, 2):
        x, y, loss = torch.randint(9, sizes), torch.randint(8, sizes[:1]), torch.empty(())
        exported(batch=sizes[0], length=sizes[1], x=x, y=y, output0=loss)
        torch.testing.assert_close(loss, step(x, y))
    assert_state(exported.saved(), model, optimizer, rtol=1e-4, atol=1e-5)


def test_state_that_no_root_names_keeps_the_names_of_earlier_releases(tmp_path):
    model, table = nn.Sequential(nn.Linear(4, 3)), {"scale": torch.ones(4)}
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)

    shift, gain = torch.ones(2), torch.ones(2)

    def finish(x, shift=shift, *, gain=gain):
        return torch.tensor([1.0, 2.0]).add_(x[0, 0]) * torch.tensor([[3], [4]])[:, 0] * gain + shift

    def function(x):
        optimizer.zero_grad()
        model(x * table["scale"]).sum().backward()
        optimizer.step()
        return finish(x)

    x, result = torch.randn(2, 4), torch.empty(2)
    exported = Exported(stepjit.jit(function), tmp_path, x)
    for _ in range(2):
        exported(x=x, output0=result)
        torch.testing.assert_close(result, function(x))
    assert set(exported.saved()) == {
        "captured/model.0.weight",
        "captured/model.0.bias",
        "captured/optimizer.state[#0]['momentum_buffer']",
        "captured/optimizer.state[#1]['momentum_buffer']",
        "captured/table['scale']",
        "captured/the defaults of finish[0][0]",
        "captured/the defaults of finish[1]['gain']",
    }
    earlier = exported.saved() | {f"captured/the constant made at train.py:7{end}": torch.ones(2) for end in ("", "_9")}
    earlier["captured/the defaults of finish[0][0]"] = shift.add_(1)
    save_file(earlier, tmp_path / "earlier.safetensors")
    exported.check(exported.library.step_load(*exported.state, bytes(tmp_path / "earlier.safetensors"), exported.error))
    exported(x=x, output0=result)
    torch.testing.assert_close(result, function(x))


# Stands for a second rank whose tensors are three times this one's.
LEAVES = """
#include "step.h"
#define LEAF(name) sjx_status step_leaf_collective_##name(const sjx_value *a, const sjx_value *r, void *u, sjx_error *e)
LEAF(all_reduce) {
    for (int64_t i = 0; i < a[0].sizes[0]; i++) ((float *)a[0].data)[i] *= 4;
    return SJX_OK;
}
LEAF(broadcast) { return SJX_OK; }
LEAF(wait) { return SJX_OK; }
"""


def test_collectives_are_leaf_functions(tmp_path, monkeypatch):
    monkeypatch.setitem(os.environ, "GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", init_method=f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        it = classifier(middle=lambda: nn.BatchNorm1d(8))
        replica = nn.parallel.DistributedDataParallel(it.model)
        train = training(replica, it.optimizer)

        def function(x, y):
            loss = train(x, y).reshape(1)
            dist.all_reduce(loss, dist.ReduceOp.SUM, async_op=True).wait()
            return loss / dist.get_world_size()

        step, (x, y), loss = stepjit.jit(function, it.model, it.optimizer), batch(), torch.empty(1)
        step.export(tmp_path / "step.o", x, y)
        (tmp_path / "leaves.c").write_text(LEAVES)
        subprocess.run(["cc", "-shared", "-fPIC", "leaves.c", "step.o", "-o", "leaves.so"], cwd=tmp_path, check=True)
        ctypes.CDLL(tmp_path / "leaves.so", ctypes.RTLD_GLOBAL)
        exported = Exported(step, tmp_path, x, y)
        assert "forward" not in vars(replica)
    finally:
        dist.destroy_process_group()
    assert "step_leaf_collective_broadcast" in exported.header
    exported(x=x, y=y, output0=loss)
    it.optimizer.param_groups[0]["lr"] *= 4
    torch.testing.assert_close(loss[0], 4 * it.step(x, y))
    assert_state(exported.saved(), it.model, it.optimizer)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dynamic": {"z": {0: BATCH}}}, "no argument 'z'; it has x, y"),
        ({"dynamic": {"x": {2: BATCH}}}, "x has no dimension 2"),
        ({"dynamic": {"x": {0: BATCH}, "y": {0: BATCH}}}, "batch is 4 in one example, but 1 in y"),
        ({"dynamic": {"y": {0: stepjit.Dim("n")}}}, "n = 1, which broadcasts"),
        ({"cpu": "zen"}, "unknown CPU 'zen'"),
    ],
)
def test_bad_options(tmp_path, options, message):
    with pytest.raises(stepjit.Error, match=message):
        stepjit.jit(lambda x, y: x + y).export(tmp_path / "step.o", torch.ones(4), torch.ones(1), **options)


@pytest.mark.parametrize(
    "options", [{"results": "loss"}, {"dynamic": {"x": [BATCH]}}, {"dynamic": {"x": {0: torch.export.Dim("batch")}}}]
)
def test_options_of_the_wrong_type(tmp_path, options):
    with pytest.raises(TypeError, match="such as"):
        stepjit.jit(lambda x: x + 1).export(tmp_path / "step.o", torch.ones(4), **options)


def test_hyperparameters_keep_to_their_ranges(tmp_path):
    model = nn.Sequential(nn.Flatten(), nn.Linear(50, 5))
    optimizer, (x, y) = torch.optim.Adam(model.parameters()), images(3)
    step = stepjit.jit(training(model, optimizer), model, optimizer)
    exported = Exported(step, tmp_path, x, y)
    exported(x=x, y=y, output0=torch.empty(()), lr=0.0, beta1=0.0)
    for name, value, limit in (
        ("lr", -0.1, "inf"),
        ("lr", float("nan"), "inf"),
        ("lr", float("inf"), "inf"),
        ("beta2", 1.0, "1"),
        ("weight_decay", -1.0, "inf"),
    ):
        with pytest.raises(Refused, match=f"needs 0 <= {name} < {limit}, but {name} is {value:g}"):
            exported(x=x, y=y, output0=torch.empty(()), **{name: value})
    optimizer.param_groups[0]["lr"] = -0.1
    with pytest.raises(stepjit.Error, match=r"'lr' must be finite and not negative, not -0\.1"):
        step.export(tmp_path / "other.o", x, y)


def test_the_example_learns():
    example = Path(__file__).parents[3] / "tools/examples/exported/fashion.py"
    output = subprocess.run([sys.executable, example], capture_output=True, text=True, check=True).stdout
    before, after = map(float, re.findall(r"test accuracy ([\d.]+)%", output))
    assert before < 80 < 87 < after
    assert "last batch 96" in output
    assert "after 1427 steps" in output


def test_a_loss_that_is_read_allows_a_batch_of_one(tmp_path):
    def step(x):
        return x.square().sum().item()

    dynamic = {"x": {0: stepjit.Dim("batch", min=1, max=8)}}
    exported = Exported(stepjit.jit(step), tmp_path, torch.randn(4, 3), dynamic=dynamic)
    x, result = torch.randn(1, 3), torch.empty((), dtype=torch.float64)
    exported(batch=1, x=x, output0=result)
    assert result.item() == pytest.approx(step(x), abs=1e-6)
