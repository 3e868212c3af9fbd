"""Whatever changes between calls is noticed."""

import argparse
import contextvars
import functools
import json
import os
import types

import numpy as np
import pytest
import stepjit
import torch
import torch.nn.functional as F
from skipping_support import skipped, skips
from support import batch, classifier, compare, eager, matches_eager, state_of
from torch import nn
from torch.autograd import forward_ad


def set_attribute(owner, name, value):
    return lambda net: setattr(owner(net), name, value() if callable(value) else value)


def first(net):
    return net.model[0]


def middle(net):
    return net.model[1]


CHANGES = {
    "eval": lambda net: net.model.eval(),
    "attribute": set_attribute(middle, "eps", 0.5),
    "momentum of none": set_attribute(middle, "momentum", None),
    "frozen": lambda net: first(net).requires_grad_(False),
    "parameter": set_attribute(first, "weight", lambda: nn.Parameter(torch.randn(8, 4))),
    "no bias": set_attribute(first, "bias", None),
    "data": set_attribute(lambda net: first(net).weight, "data", lambda: torch.randn(8, 4)),
    "transposed data": set_attribute(lambda net: first(net).weight, "data", lambda: torch.randn(4, 8).t()),
    "buffer": set_attribute(middle, "running_mean", lambda: torch.ones(8)),
    "state": lambda net: net.model.load_state_dict({k: v * 2 for k, v in net.model.state_dict().items()}),
    "assigned state": lambda net: first(net).load_state_dict(nn.Linear(4, 8).state_dict(), assign=True),
    "layer": lambda net: net.model.__setitem__(1, nn.Sigmoid()),
    "one more layer": lambda net: net.model.append(nn.Tanh()),
    "forward": lambda net: setattr(middle(net), "forward", torch.sin),
    "forward hook": lambda net: first(net).register_forward_hook(lambda module, args, y: y.abs()),
    "pre-hook": lambda net: net.model.register_forward_pre_hook(lambda module, args: args[0] * 2),
    "backward hook": lambda net: net.model[2].register_full_backward_hook(lambda m, grads, _: (grads[0] * 3,)),
    "tensor hook": lambda net: first(net).weight.register_hook(lambda grad: grad * 5),
    "accumulation hook": lambda net: first(net).weight.register_post_accumulate_grad_hook(
        lambda p: setattr(p, "grad", None)
    ),
    "parametrization": lambda net: nn.utils.parametrize.register_parametrization(first(net), "weight", nn.Tanh()),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_to_the_model(change):
    def scenario(jit):
        net = classifier(middle=lambda: nn.BatchNorm1d(8))
        step = jit(net.step, net.model, net.optimizer)
        yield [step(*batch()) for _ in range(4)]
        assert jit is eager or skipped(step) == 2
        CHANGES[change](net)
        for _ in range(3):
            yield step(*batch()), state_of(net.model)

    compare(scenario, recordings=4)


@skips(at_least=7)
def test_switching_back_and_forth_proves_each_way_once(jit):
    model = nn.BatchNorm1d(4).requires_grad_(False)
    function = jit(model)
    for turn in range(10):
        model.train(turn % 2 == 0)
        yield function(torch.randn(5, 4)), state_of(model)


@matches_eager()
def test_a_hook_for_all_modules(jit):
    function, x = jit(nn.Linear(2, 2)), torch.randn(2)
    yield function(x)
    with nn.modules.module.register_module_forward_hook(lambda module, args, y: y + 1):
        yield function(x)
    yield function(x)


@matches_eager()
def test_modes(jit):
    model = nn.Linear(4, 4)
    function = jit(lambda x: (model(x).dtype, model(x).requires_grad, torch.ones(2) * torch.is_grad_enabled()))
    modes = [torch.enable_grad, torch.no_grad, torch.inference_mode]
    modes += [functools.partial(torch.autocast, "cpu", dtype) for dtype in (torch.bfloat16, torch.float16)]
    for mode in modes * 2:
        with mode():
            result = function(torch.randn(4))
        yield result
    torch.set_default_dtype(torch.float64)
    try:
        yield function(torch.randn(4).float())
    finally:
        torch.set_default_dtype(torch.float32)


def test_autocast_around_the_calls_keeps_no_old_weights():
    model = nn.Linear(4, 4, bias=False)
    function, x = stepjit.jit(model), torch.ones(4)
    with torch.autocast("cpu"):
        model(x)
        function(x)
        model.weight.data.fill_(2)
        assert function(x).tolist() == [8] * 4


scale = shift = None


def uses_globals(x):
    return x * scale + shift


@matches_eager(compiles=2, recordings=2)
def test_globals(jit):
    global scale, shift
    function = jit(lambda x: uses_globals(x))
    for i in range(6):
        scale, shift = 0.5 + i, torch.randn(3)
        yield function(torch.ones(3))


@matches_eager(compiles=2, recordings=2)
def test_closure(jit):
    function = jit(lambda: x * rate)
    for i in range(6):
        x, rate = torch.randn(3), 0.1 * i
        yield function()


class Slotted:
    __slots__ = ("value",)


class WithProperty:
    @property
    def value(self):
        return self._hidden

    @value.setter
    def value(self, value):
        self._hidden = value


def attribute_holder(make):
    def build():
        holder = make()
        return (lambda: holder.value), functools.partial(setattr, holder, "value")

    return build


def item_holder(make, key):
    def build():
        holder = make()
        return (lambda: holder[key]), functools.partial(holder.__setitem__, key)

    return build


def computed_name():
    holder, index = types.SimpleNamespace(), 3
    return (lambda: getattr(holder, f"item{index}")), functools.partial(setattr, holder, f"item{index}")


def default_argument():
    def read(box=[0]):  # noqa: B006
        return box[0]

    return read, functools.partial(read.__defaults__[0].__setitem__, 0)


def behind_a_decorator():
    box = {}

    @torch.no_grad()
    def read():
        return box["value"]

    return functools.partial(read), functools.partial(box.__setitem__, "value")


def computed_container():
    holder, index = type("Holder", (), {})(), 3
    holder.box3 = [0]
    return (lambda: getattr(holder, f"box{index}")[0]), functools.partial(holder.box3.__setitem__, 0)


def context_variable():
    variable = contextvars.ContextVar("variable")
    return (lambda: variable.get()), variable.set


def environment():
    return (lambda: float(os.getenv("STEPJIT_TEST_NUMBER"))), lambda x: os.environ.update(STEPJIT_TEST_NUMBER=str(x))


HOLDERS = {
    "computed container": computed_container,
    "context variable": context_variable,
    "environment": environment,
    "namespace": attribute_holder(types.SimpleNamespace),
    "slots": attribute_holder(Slotted),
    "property": attribute_holder(WithProperty),
    "class": attribute_holder(lambda: type("Settings", (), {})),
    "module": attribute_holder(lambda: types.ModuleType("settings")),
    "tensor": attribute_holder(lambda: torch.zeros(1)),
    "dict": item_holder(dict, "key"),
    "list": item_holder(lambda: [0, 0], 1),
    "array": item_holder(lambda: np.zeros(2), 1),
    "computed name": computed_name,
    "default argument": default_argument,
    "decorator": behind_a_decorator,
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_number_wherever_it_is_kept(holder):
    def scenario(jit):
        read, write = HOLDERS[holder]()
        function = jit(lambda x: x * read())
        for value in (1.0, 1.0, 1.0, 1.0, 2.0, 3.0, -0.0, 0.0, 4):
            write(value)
            result = function(torch.ones(2))
            yield result, result.signbit()

    compare(scenario)


@pytest.mark.parametrize("make", [argparse.Namespace, nn.ReLU, lambda: torch.ones(1), lambda: lambda: None])
def test_an_attribute_that_appears(make):
    def scenario(jit):
        holder = make()
        function = jit(lambda x: x * getattr(holder, "factor", 1))
        yield [function(torch.ones(2)) for _ in range(4)]
        holder.factor = 2
        yield function(torch.ones(2))

    compare(scenario)


@matches_eager()
def test_changes_to_classes(jit):
    class Base:
        factor = 2

        def __call__(self, x):
            return x * self.factor

    class Derived(Base):
        pass

    instance = Derived()
    function = jit(lambda x: instance(x))
    yield function(torch.ones(2))
    Derived.factor = 3
    yield function(torch.ones(2))
    Base.__call__ = lambda self, x: x + self.factor
    yield function(torch.ones(2))
    instance.__class__ = Base
    yield function(torch.ones(2))


@matches_eager()
def test_a_function_behind_torch_compile(jit):
    factor = 1.0
    inner = torch.compile(lambda x: x * factor, backend="eager")
    function = jit(lambda x: inner(x) + 1)
    for factor in (2.0, 3.0, 4.0):  # noqa: B007
        yield function(torch.ones(2))


@matches_eager(compiles=1, recordings=1)
def test_state_that_the_step_never_names_may_change(jit):
    class Trainer:
        def __init__(self):
            self.net, self.losses, self.epoch = classifier(), [], 0

        def train(self, x, y):
            return self.net.step(x, y)

    trainer = Trainer()
    step = jit(trainer.train)
    for _ in range(4):
        trainer.losses.append(step(*batch()))
        trainer.epoch += 1
    yield trainer.losses


@matches_eager()
def test_which_arguments_are_the_same_tensor(jit):
    held = torch.randn(3, requires_grad=True)

    @jit
    def function(a, b):
        a.grad = b.grad = held.grad = None
        (a * 2 + b * 3 + held * 5).sum().backward()
        return a is b

    x, y = torch.randn(3, requires_grad=True), torch.randn(3, requires_grad=True)
    for a, b in [(x, y), (x, x), (y, x), (y, y), (x, y)]:
        yield function(a, b), a.grad, b.grad, held.grad


@matches_eager()
def test_numbers_that_python_looks_at(jit):
    @jit
    def function(x, n, rate):
        assert isinstance(n, int)
        assert isinstance(rate, float)
        for _ in range(n):
            x = x + np.exp(rate)
        return x[:n] * (rate if rate > 1 else -1), f"{n}", {1: "one"}.get(n), F.leaky_relu(-x, rate), rate**n

    for n, rate in [(1, 0.5), (2, 1.5), (2, 2.5), (3, 0.5), (1, 2.5), (2, 1.5)]:
        yield function(torch.randn(4), n, rate)


@matches_eager(compiles=2, recordings=2)
def test_numbers_in_every_position_of_an_operator(jit):
    weight = torch.randn(3, requires_grad=True)

    @jit
    def function(k, n):
        weight.grad = None
        y = (k - weight) / k + k / (weight.abs() + 1) + weight.add(weight, alpha=k) * n + torch.tensor(k)
        y = y.masked_fill(weight > k - 1, k) + torch.full((3,), n) + torch.where(weight > 0, k, 1 - k)
        y.sum().backward()
        return y, torch.arange(3) * n, torch.arange(3) * k

    for i in range(2, 7):
        yield function(0.3 * i + 0.01, i), weight.grad


def test_explain_with_a_profile(tmp_path):
    net = classifier()
    step = stepjit.jit(net.step)
    for _ in range(300):
        step(*batch())
    assert "  profile:\n    " in step.explain(profile=True, trace=tmp_path / "trace.json")
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"]


@matches_eager()
def test_anomaly_detection(jit):
    net = classifier()
    step = jit(net.step)
    yield [step(*batch()) for _ in range(4)]
    with torch.autograd.set_detect_anomaly(True), pytest.warns(UserWarning, match="Error detected"):
        yield step(*batch()), step(*batch())
        with pytest.raises(RuntimeError, match="returned nan"):
            step(torch.full((6, 4), torch.nan), batch()[1])


@matches_eager()
def test_tangents_are_not_dropped(jit):
    function, x = jit(torch.sin), torch.randn(3)
    yield function(x)
    with forward_ad.dual_level():
        yield forward_ad.unpack_dual(function(forward_ad.make_dual(x, torch.ones(3)))).tangent


@matches_eager()
def test_indices_that_pytorch_reads_through_a_pointer(jit):
    for split in torch.tensor_split, torch.Tensor.tensor_split, torch.ops.aten.tensor_split.tensor_indices_or_sections:
        function = jit(lambda x, at, split=split: list(split(x, at)))
        for at in [1, 3], [2, 5], [1, 3]:
            yield function(torch.randn(6), torch.tensor(at))


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
@pytest.mark.parametrize("where", ["inside", "outside"])
@pytest.mark.filterwarnings("ignore::stepjit.FallbackWarning")
def test_lengths_of_packed_sequences(kind, where):
    def scenario(jit):
        model = kind(2, 3)

        def pack(x, lengths):
            return nn.utils.rnn.pack_padded_sequence(x, lengths, enforce_sorted=False)

        def step(packed):
            model.zero_grad()
            output, last = model(packed)
            last[0].square().sum().backward()
            return nn.utils.rnn.pad_packed_sequence(output) if kind is nn.LSTM else output.data

        run = jit(lambda *args: step(pack(*args))) if where == "inside" else jit(step)
        for lengths in [3, 2, 2], [3, 3, 1], [2, 3, 2]:  # which all pack to the same sizes
            args = torch.randn(3, 3, 2), torch.tensor(lengths)
            yield run(*args) if where == "inside" else run(pack(*args)), state_of(model)

    compare(scenario)
