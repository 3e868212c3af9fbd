"""Each way in which a change to a tensor, or to what autograd calls, could make skipped Python stale is noticed."""

import types

import pytest
import torch
import torch.nn.functional as F
from case_support import Box
from skipping_support import against_eager, assert_noticed, assign, examples, skipped
from support import classifier
from torch import nn

CHANGES = {}
example = examples(CHANGES)


@example
def tensor_that_is_replaced():
    box = Box(shift=torch.ones(3))
    return lambda x: x + box.shift, assign(box, "shift", torch.ones(4, 1) * 2)


@example
def data_of_a_tensor():
    shift = torch.ones(3)
    return lambda x: x + shift.data, assign(shift, "data", torch.arange(6.0)[::2])


@example
def lazily_negated_tensor():
    box = Box(shift=torch.ones(3))
    return lambda x: x + box.shift, assign(box, "shift", torch.ones(3)._neg_view())


@example
def offset_into_a_storage():
    whole = torch.arange(6.0)
    box = Box(part=whole[:3])
    return lambda x: x + box.part.as_strided((3,), (1,), 0) + box.part, assign(box, "part", whole[3:])


@example
def tensors_that_become_one():
    box = Box(a=torch.ones(3), b=torch.ones(3))
    return lambda x: x * (box.a is box.b), assign(box, "b", box.a)


@example
def tensors_that_come_to_overlap():
    box = Box(a=torch.ones(3), b=torch.ones(3))
    return lambda x: x + box.a.fill_(2) + box.b, lambda: setattr(box, "b", box.a[:])


@example
def flag_in_a_tensor():
    flag = torch.tensor(True)
    return lambda x: x if flag else -x, lambda: flag.fill_(False)


@example
def count_in_a_tensor():
    count = torch.tensor(2)
    return lambda x: x[: int(count)].sum(), lambda: count.fill_(3)


@example
def method_of_one_tensor():
    shift = torch.ones(3)
    return lambda x: x + shift.sum(), assign(shift, "sum", lambda: 7)


def gradient_example(name, change):
    def make():
        weight = nn.Parameter(torch.ones(3))
        other, kept = nn.Parameter(torch.ones(3)), []

        def f(x):
            weight.grad = other.grad = None
            (x * weight * other).sum().backward()
            return weight.grad, str(getattr(weight.grad, "dtype", None))

        return f, lambda: change(weight, kept)

    CHANGES[name] = make


def hook_accumulator(weight, kept):
    kept.append(torch.autograd.graph.get_gradient_edge(weight).node)
    kept[0].register_prehook(lambda grads: (grads[0] * 2,))


gradient_example("frozen_parameter", lambda weight, _: weight.requires_grad_(False))
gradient_example(
    "dtype_of_a_gradient",
    lambda weight, _: [setattr(weight, *it) for it in (("grad", None), ("grad_dtype", torch.float64))],
)
gradient_example("hook_on_a_leaf", lambda weight, _: weight.register_hook(lambda grad: grad * 2))
gradient_example("hook_on_an_accumulator", hook_accumulator)
gradient_example(
    "hook_after_accumulation",
    lambda weight, _: weight.register_post_accumulate_grad_hook(lambda p: p.grad.__setitem__(0, 0)),
)


@example
def setting_that_a_hook_reads():
    weight, box = nn.Parameter(torch.ones(3)), Box(scale=2)
    weight.register_hook(lambda grad: grad * box.scale)
    return lambda x: torch.autograd.grad((x * weight).sum(), weight), assign(box, "scale", 3)


@example
def setting_that_a_backward_method_reads():
    weight, box = nn.Parameter(torch.ones(3)), Box(scale=2)

    class Scaled(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x + 1)
        backward = staticmethod(lambda context, grad: grad * box.scale)

    return lambda x: torch.autograd.grad(Scaled.apply(x * weight).sum(), weight), assign(box, "scale", 3)


@example
def default_of_a_forward_method():
    class Scaled(torch.autograd.Function):
        forward = staticmethod(lambda x, scale=2: x * scale)
        setup_context = staticmethod(lambda context, inputs, output: None)

    return lambda x: Scaled.apply(x), assign(Scaled.forward, "__defaults__", (3,))


@example
def mode_of_a_module():
    layer = nn.BatchNorm1d(3)
    return torch.no_grad()(lambda x: layer(x)), layer.eval


@example
def function_of_a_module():
    module = types.ModuleType("functional")
    module.activate = F.relu
    return lambda x: module.activate(x), assign(module, "activate", F.gelu)


@pytest.mark.filterwarnings("ignore::stepjit.FallbackWarning")
@pytest.mark.parametrize("name", CHANGES)
def test_a_change_is_noticed(name):
    assert_noticed(CHANGES[name])


@pytest.mark.filterwarnings("ignore:aten._new_zeros_with_same_feature_meta")
def test_transforms_are_skipped_and_what_they_close_over_is_guarded():
    def scenario(jit):
        net, box = classifier(), Box(scale=2.0, dims=[0])

        def energy(row):
            return (box.scale * net.model(row)).tanh().sum()

        box.made = torch.func.vmap(torch.func.grad(energy))

        @jit
        def step(x):
            net.optimizer.zero_grad()
            curvature = torch.func.vmap(torch.func.hessian(energy), in_dims=tuple(box.dims))(x)
            loss = box.made(x).square().sum() + curvature[0].square().sum()
            loss.backward()
            net.optimizer.step()
            return loss.item()

        changes = {4: {"scale": 0.5}, 9: {"dims": [1]}, 14: {"made": torch.func.vmap(energy, in_dims=1)}}
        for call in range(24):
            vars(box).update(changes.get(call, {}))
            yield step(torch.randn(4, 4))

    (step,) = against_eager(scenario)
    assert skipped(step) >= 8, step.explain()
