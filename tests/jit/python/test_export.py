"""Step.export. The objects are loaded as shared libraries, and held to eager PyTorch and to the JIT."""

import contextvars
import copy
import ctypes
import math
import os
import re
import subprocess
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace

import pytest
import stepjit
import torch
import torch.distributed as dist
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from support import batch, classifier, refused, training
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.filterwarnings("error:the exported step")
BATCH = stepjit.Dim("batch", min=2, max=40)
SCALARS = {"int64_t": ctypes.c_int64, "double": ctypes.c_double, "bool": ctypes.c_bool, "int": ctypes.c_int}


class Refused(Exception):
    pass


class Exported:
    """Calls an exported step by the fields that its header lists."""

    def __init__(self, step, folder, *args, **options):
        self.folder = folder
        step.export(folder / "step.so", *args, **options)
        self.header = (folder / "step.h").read_text()
        body = self.header.partition("typedef struct step_args {")[2].partition("}")[0]
        self.fields = re.findall(r"^    (?:const )?(\w+) (\*?)(\w+);", body, re.MULTILINE)
        fields = [(name, ctypes.c_void_p if star else SCALARS[kind]) for kind, star, name in self.fields]
        self.library = ctypes.CDLL(folder / "step.so")
        self.library.step_defaults.restype = type("Args", (ctypes.Structure,), {"_fields_": fields})
        self.error = ctypes.create_string_buffer(256)
        self.state = [ctypes.create_string_buffer(1 << 20)] if "step_state" in self.header else []
        if self.state:
            self.check(self.library.step_load(*self.state, bytes(folder / "step.safetensors"), self.error))

    def check(self, status):
        if status:
            raise Refused(self.error.value.decode())

    def __call__(self, **values):
        args = self.library.step_defaults()
        for name, value in values.items():
            getattr(args, name)
            setattr(args, name, value.data_ptr() if isinstance(value, torch.Tensor) else value)
        workspace = ctypes.create_string_buffer(1 << 22)
        size = ctypes.c_size_t(len(workspace))
        self.check(self.library.step_run(*self.state, ctypes.byref(args), workspace, size, self.error))

    def saved(self):
        self.check(self.library.step_save(*self.state, bytes(self.folder / "after.safetensors"), self.error))
        return {name: tensor.clone() for name, tensor in load_file(self.folder / "after.safetensors").items()}


def convnet():
    layers = nn.Conv2d(2, 4, 3, bias=False), nn.BatchNorm2d(4), nn.Tanh(), nn.Flatten(), nn.Linear(36, 5)
    return nn.Sequential(*layers)


def images(count):
    return torch.randn(count, 2, 5, 5), torch.randint(5, (count,))


def assert_state(saved, model, optimizer, **tolerances):
    expected = dict(model.state_dict())
    for name, parameter in model.named_parameters():
        expected |= {f"optimizer/{name}/{key}": value for key, value in optimizer.state[parameter].items()}
    torch.testing.assert_close(saved, expected, check_stride=False, **tolerances)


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


counter = {"calls": 0}


def counting(x):
    counter["calls"] += 1
    return x + 1


def accumulating(x, weight=torch.ones(3, requires_grad=True)):  # noqa: B008
    (x * weight).sum().backward()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: torch.linalg.inv(x[:3]), r"aten\.linalg_inv.* runs in PyTorch"),
        (lambda x: x * len(x), "fixes batch at 6"),
        (lambda x: x * round(x.size(0) / 4), "computes RoundToInt"),
        (counting, r"assigns to counter\['calls'\]"),
        (accumulating, "uses the gradient that"),
        (lambda x: "text", "holds a str"),
        (lambda x, lazy=nn.LazyLinear(2): lazy(x), "initialises a lazy module"),  # noqa: B008
        (lambda x: x.numpy(), "numpy gives access to a tensor's memory"),
        (lambda x: x[x > 0], r"aten\.index.* depend on data"),
        (lambda x: x * round(x.sum().item(), 2), "needs the exact value"),
        (lambda x: x.sum().item() / x.size(0), "a dynamic size and a number that it has read"),
        (lambda x: x + 1 if torch.rand(()) < 0.5 else x, "branches on a random number"),
        (lambda x, own=torch.Generator(): x + torch.rand(3, generator=own), "is given a generator"),  # noqa: B008
    ],
)
def test_what_cannot_be_exported_is_named(tmp_path, function, message):
    dynamic = {"x": {0: stepjit.Dim("batch", min=3, max=40)}}
    with pytest.raises(stepjit.UnsupportedError, match=message):
        stepjit.jit(function).export(tmp_path / "step.o", torch.randn(6, 3), dynamic=dynamic)
    assert not list(tmp_path.iterdir())


class Lion(torch.optim.Optimizer):
    def __init__(self, parameters, lr, betas=(0.9, 0.99)):
        super().__init__(parameters, {"lr": lr, "betas": betas})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            first, second = group["betas"]
            for p in group["params"]:
                state = self.state[p]
                if not state:
                    state["average"] = torch.zeros_like(p)
                p.add_((state["average"] * first + p.grad * (1 - first)).sign(), alpha=-group["lr"])
                state["average"].lerp_(p.grad, 1 - second)


def weights_and_state(exported):
    return {name: tensor for name, tensor in exported.saved().items() if not name.startswith("captured/")}


@pytest.mark.parametrize("warm_up", [0, 2])
@pytest.mark.parametrize("optimizer", [torch.optim.Rprop, torch.optim.ASGD, torch.optim.Adafactor, Lion])
def test_an_optimizer_without_a_node(tmp_path, optimizer, warm_up):
    it, loss = classifier(optimizer), torch.empty(())
    for _ in range(warm_up):
        it.step(*batch())
    exported = Exported(stepjit.jit(it.step, it.model, it.optimizer), tmp_path, *batch())
    assert bool(it.optimizer.state) == bool(warm_up)
    for lr in 0.05, 0.02, 0.01:
        (x, y), settings = batch(), {} if optimizer is torch.optim.Rprop else {"lr": lr}
        exported(x=x, y=y, output0=loss, **settings)
        it.optimizer.param_groups[0] |= settings
        torch.testing.assert_close(loss, it.step(x, y))
    assert_state(weights_and_state(exported), it.model, it.optimizer)


def test_a_first_step_that_differs_from_later_ones_must_have_run(tmp_path):
    it = classifier(momentum=0.9, dampening=0.5)
    step, (x, y) = stepjit.jit(it.step, it.model, it.optimizer), batch()
    with refused("run one step before the export", "optimizer.step()"):
        step.export(tmp_path / "step.o", x, y)
    assert not it.optimizer.state
    it.step(x, y)
    exported = Exported(step, tmp_path, x, y)
    exported(x=x, y=y, output0=torch.empty(()))
    it.step(x, y)
    assert_state(exported.saved(), it.model, it.optimizer)


def test_a_read_after_the_update_leaves_the_users_objects_alone(tmp_path):
    it = classifier(torch.optim.Adam, lambda: nn.BatchNorm1d(8), weight_decay=0)
    it.step(*batch())

    def function(x, y):
        it.model.train()
        it.step(x, y)
        return it.model[0].weight.norm().item(), it.model[1].num_batches_tracked.item()

    def observe():
        tensors = [*it.model.state_dict(keep_vars=True).values()]
        objects = [*it.optimizer.param_groups[0].values(), *(p.grad for p in it.model.parameters())]
        return [x._version for x in tensors], list(map(id, objects)), it.model.training

    it.model.eval()
    before, values = observe(), copy.deepcopy((it.model.state_dict(), it.optimizer.state_dict()["state"]))
    (x, y), results = batch(), {"output0": torch.empty((), dtype=torch.float64), "output1": torch.tensor(0)}
    exported = Exported(stepjit.jit(function, it.model, it.optimizer), tmp_path, x, y)
    assert observe() == before
    torch.testing.assert_close((it.model.state_dict(), it.optimizer.state_dict()["state"]), values, rtol=0, atol=0)
    exported(x=x, y=y, **results)
    assert [result.item() for result in results.values()] == pytest.approx(function(x, y))


def test_an_obstacle_ends_the_call_before_it_has_its_effect(tmp_path, capsys):
    log = []

    def logging(x):
        try:
            log.append(x.sum())
        except Exception:
            print("caught")
        return x

    with refused("changes log", "log.append"):
        stepjit.jit(logging).export(tmp_path / "step.o", torch.ones(3))
    with refused(r"calls print\(\)", "print(1)"):
        stepjit.jit(lambda x: print(1)).export(tmp_path / "step.o", torch.ones(3))
    with pytest.raises(stepjit.UnsupportedError):
        stepjit.jit(counting).export(tmp_path / "step.o", torch.ones(3))
    assert (log, capsys.readouterr().out, counter) == ([], "", {"calls": 0})


def test_changes_that_pytorch_would_make_to_a_tensor_are_refused(tmp_path):
    total, weight = torch.zeros(3), torch.ones(3, requires_grad=True)
    with refused("part of an autograd graph", "total.add_"):
        stepjit.jit(lambda x: total.add_(x * weight)).export(tmp_path / "step.o", torch.ones(3))
    with refused("changes the layout", "total.unsqueeze_"):
        stepjit.jit(lambda x: total.unsqueeze_(0) + x).export(tmp_path / "step.o", torch.ones(3))
    with refused("changes weight", "register_post"):
        stepjit.jit(lambda: weight.register_post_accumulate_grad_hook(print)).export(tmp_path / "step.o")
    assert (total.shape, total.grad_fn, weight._post_accumulate_grad_hooks) == ((3,), None, None)


def test_an_assignment_to_a_part_of_an_argument_is_refused(tmp_path):
    def function(record):
        record.count += 1
        return record.x * record.count

    record = SimpleNamespace(x=torch.ones(3), count=1000)
    with refused(r"assigns to args\[0\]\.count", "+= 1"):
        stepjit.jit(function).export(tmp_path / "step.o", record)
    assert record.count == 1000


def test_a_mistake_in_the_step_is_pytorchs_own_error(tmp_path):
    with pytest.raises(RuntimeError, match="invalid for input of size 3") as caught:
        stepjit.jit(lambda x: x.view(2, 2)).export(tmp_path / "step.o", torch.ones(3))
    assert not isinstance(caught.value, stepjit.Error)


def test_integers_and_functions_of_arguments(tmp_path):
    def function(x, row, epoch):
        return x[row] * (epoch + 1) * math.cos(epoch / 10), epoch % 3

    x, results = torch.randn(5, 4), {"output0": torch.empty(4), "output1": torch.tensor(0)}
    exported = Exported(stepjit.jit(function), tmp_path, x, 0, 0)
    exported(x=x, row=3, epoch=8, **results)
    torch.testing.assert_close(results["output0"], function(x, 3, 8)[0])
    assert results["output1"] == 2


def test_a_slice_may_move_but_keeps_its_length(tmp_path):
    data, result = torch.randn(10, 3), torch.empty(3)

    def function(first, count):
        rows = data[first : first + count]
        return rows.sum(0) / len(rows)

    exported = Exported(stepjit.jit(function), tmp_path, 0, 4)
    exported(first=6, output0=result)
    torch.testing.assert_close(result, function(6, 4))
    for wrong in {"first": 7}, {"first": -5}, {"count": 3}:
        with pytest.raises(Refused, match="the step needs"):
            exported(output0=result, **wrong)


def test_python_computes_with_numbers_that_it_reads(tmp_path):
    def function(x, scale):
        positive, (low, high) = (x > 0).sum().item(), torch.stack([x.min(), x.max()]).tolist()
        assert not math.isnan(low) and high * scale < 100
        return x / (high - low), (positive + 1) / len(x)

    x, results = torch.randn(9), {"output0": torch.empty(9), "output1": torch.empty((), dtype=torch.float64)}
    exported = Exported(stepjit.jit(function), tmp_path, -x.abs(), 1.0)
    exported(x=x, scale=2.0, **results)
    torch.testing.assert_close(results["output0"], function(x, 2.0)[0])
    assert results["output1"].item() == function(x, 2.0)[1]
    with pytest.raises(Refused, match="takes another branch"):
        exported(x=x.fill_(10), scale=10.0, **results)


def test_a_number_that_meets_a_dynamic_size_is_checked(tmp_path):
    def function(x, scale, limit):
        return x * (scale / x.size(0)) * (limit if limit < x.size(0) else 0.0)

    x, result, dynamic = torch.randn(9), torch.empty(9), {"x": {0: stepjit.Dim("n", min=3)}}
    exported = Exported(stepjit.jit(function), tmp_path, x[:6], 1.5, 2.5, dynamic=dynamic)
    exported(n=9, x=x, output0=result)
    torch.testing.assert_close(result, function(x, 1.5, 2.5))
    for name in "scale", "limit":
        with pytest.raises(Refused, match=f"but {name} is 4"):
            exported(n=3, x=x, output0=result, **{name: 4.0})


def test_slices_follow_a_dynamic_length(tmp_path):
    positions = nn.Parameter(torch.randn(8, 3))
    optimizer = torch.optim.SGD([positions], lr=0.1)
    step = training(lambda x: (x[:, :, :] + positions[: x.size(1)])[:, -1] @ torch.eye(3), optimizer)
    dynamic = {"x": {0: BATCH, 1: stepjit.Dim("length", min=2, max=8)}, "y": {0: BATCH}}
    exported = Exported(stepjit.jit(step, optimizer), tmp_path, torch.randn(6, 8, 3), batch()[1], dynamic=dynamic)
    x, y, loss = torch.randn(4, 5, 3), batch(4)[1], torch.empty(())
    exported(batch=4, length=5, x=x, y=y, output0=loss)
    torch.testing.assert_close(loss, step(x, y))
    torch.testing.assert_close([*exported.saved().values()], [positions.detach()])


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(2, 3, batch_first=True)

    def forward(self, x):
        return self.lstm(x.view(-1, 2, 2))[0][:, -1]


def under_autocast(model, x):
    with torch.autocast("cpu", torch.bfloat16, enabled=False):
        return model(x)


def under_a_choice_of_attention(model, x):
    with sdpa_kernel(SDPBackend.MATH):
        return model(F.scaled_dot_product_attention(*[x[None, None]] * 3))


def in_a_context(model, x, scale=contextvars.ContextVar("scale", default=2.0)):  # noqa: B008
    token = scale.set(scale.get() * 2)
    try:
        return model(x) * scale.get()
    finally:
        scale.reset(token)


@pytest.mark.parametrize(
    "forward",
    [
        under_autocast,
        in_a_context,
        under_a_choice_of_attention,
        lambda model, x: model(x + torch.func.vmap(torch.func.grad(lambda row: row.sin().sum()))(x)),
        lambda model, x: torch.distributions.Categorical(logits=model(x)).probs,
        lambda model, x: torch.ops.aten.tanh.default(model(x)),
        lambda model, x: checkpoint(model, x, use_reentrant=False),
    ],
)
def test_what_training_code_uses(tmp_path, forward):
    model = Recurrent()
    optimizer = torch.optim.Adam(model.parameters())
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)
    inner, (x, y), loss = stepjit.jit(forward), batch(), torch.empty(())
    exported = Exported(stepjit.jit(training(lambda x: inner(model, x), optimizer), model, optimizer), tmp_path, x, y)
    for _ in range(2):
        exported(x=x, y=y, output0=loss, lr=scheduler.get_last_lr()[0])
        torch.testing.assert_close(loss, training(lambda x: forward(model, x), optimizer)(x, y))
        scheduler.step()
    assert_state(exported.saved(), model, optimizer)


def test_a_warning_is_given_by_the_export(tmp_path):
    step = stepjit.jit(lambda x: warnings.warn("mind", stacklevel=1) or x + 1)
    with pytest.warns(UserWarning, match="mind"):
        step.export(tmp_path / "step.o", torch.ones(3))


def test_a_checkpoint_that_would_update_statistics_twice_is_refused(tmp_path):
    norm = nn.BatchNorm1d(4)
    with refused("checkpoint.. changes a tensor", "checkpoint(norm"):
        stepjit.jit(lambda x: checkpoint(norm, x, use_reentrant=False)).export(tmp_path / "step.o", batch()[0])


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
    for name, value in ("lr", -0.1), ("lr", float("nan")), ("beta2", 1.0), ("weight_decay", -1.0):
        with pytest.raises(Refused, match=f"but {name} is {value:g}"):
            exported(x=x, y=y, output0=torch.empty(()), **{name: value})
    optimizer.param_groups[0]["lr"] = -0.1
    with pytest.raises(stepjit.Error, match=r"\['lr'\] is -0\.1"):
        step.export(tmp_path / "other.o", x, y)


def test_the_example_learns():
    example = Path(__file__).parents[3] / "tools/examples/exported/fashion.py"
    output = subprocess.run([sys.executable, example], capture_output=True, text=True, check=True).stdout
    before, after = map(float, re.findall(r"test accuracy ([\d.]+)%", output))
    assert before < 80 < 87 < after
    assert "last batch 96" in output
    assert "after 1427 steps" in output
