"""Training code of the kinds in public bug reports, and their neighbours. test_cases.py runs them."""

import copy
import random

import numpy as np
import torch
import torch.nn.functional as F
from case_support import T, operator_name, ramp, repeat
from torch import nn
from torch.utils.checkpoint import checkpoint


def wave(*shape, phase=0.0):
    return (ramp(*shape) * 1.7 + phase).sin()


def layer():
    model = nn.Linear(3, 2)
    model.load_state_dict({"weight": wave(2, 3), "bias": wave(2, phase=1.0)})
    return model


def batches(count=4):
    return [wave(5, 3, phase=float(number)) for number in range(count)]


def backward(model, x):
    model.zero_grad()
    loss = model(x).square().mean()
    loss.backward()
    return loss.detach()


def differentiated(compile, function, *inputs):
    """Results and gradients, for each input."""

    def both(x):
        out = function(x)
        return out.detach(), torch.autograd.grad(out, x, wave(*out.shape))

    return list(map(compile(both), (x.requires_grad_() for x in inputs for _ in range(3))))


def on_a_batch(compile, function):
    return differentiated(compile, function, wave(5, 3))[-1]


# GradScaler with a fused optimizer


def scaled(compile, kind, inputs, unscales):
    model, scaler = layer(), torch.amp.GradScaler("cpu", init_scale=1024.0)
    optimizer = kind(model.parameters(), lr=0.01, fused=True)

    def step(x):
        optimizer.zero_grad()
        scaler.scale(model(x).square().mean()).backward()
        if unscales:
            scaler.unscale_(optimizer)
        scaler.step(optimizer)
        scaler.update()

    list(map(compile(step, model, optimizer), inputs))
    return model.state_dict()


def case_fused_optimizer_unscales(compile):
    return scaled(compile, torch.optim.SGD, batches(), unscales=False)


# Optimizers written in Python, and what surrounds their step


class Tuned(torch.optim.SGD):
    loss, is_on = T(1.0), True

    def step(self):
        if self.is_on:
            self.param_groups[0]["lr"] = 0.1 * float(self.loss)
            super().step()
        return self.param_groups[0]["lr"]


def around_step(compile, kind, body):
    model = layer()
    optimizer = kind(model.parameters(), lr=0.1)

    def step(x):
        return body(model, optimizer, backward(model, x))

    step(wave(5, 3))
    return list(map(compile(step, model, optimizer), batches())), model.state_dict()


def case_state_is_read_after_the_update(compile):
    def body(model, optimizer, loss):
        optimizer.step()
        return optimizer.state[model.bias]["step"].clone()

    return around_step(compile, torch.optim.Rprop, body)


def case_optimizer_is_handed_the_loss(compile):
    def body(model, optimizer, loss):
        optimizer.loss = loss
        optimizer.step()

    return around_step(compile, Tuned, body)


def case_optimizer_is_switched_on_for_its_step(compile):
    def body(model, optimizer, loss):
        optimizer.is_on = True
        optimizer.step()
        optimizer.is_on = False

    return around_step(compile, Tuned, body)


def case_step_returns_a_value(compile):
    return around_step(compile, Tuned, lambda model, optimizer, loss: optimizer.step())


def case_step_hook_moves_a_teacher(compile):
    model = layer()
    teacher, optimizer = copy.deepcopy(model), torch.optim.SGD(model.parameters(), lr=0.5)
    optimizer.register_step_post_hook(lambda *_: teacher.weight.data.lerp_(model.weight.data, 0.5))

    def step(x):
        backward(model, x)
        optimizer.step()
        return teacher(x).detach()

    return list(map(compile(step, model, optimizer), batches()))


# Steps that depend on the rounding of half precision


def case_compensated_update_in_bf16(compile):
    def update(weight, lost, change):
        lost += change
        before = weight.clone()
        weight += lost
        lost += before - weight

    f, weight, lost = compile(update), torch.ones(4).bfloat16(), torch.zeros(4).bfloat16()
    for _ in range(64):
        f(weight, lost, torch.full((4,), 2.0**-10).bfloat16())
    return weight, lost


# Generators that the system seeds


def distinct_draws(compile, draw):
    f = compile(lambda x: x * draw())
    return len({f(torch.ones(1, dtype=torch.float64)).item() for _ in range(5)})


def case_new_numpy_generator(compile):
    return distinct_draws(compile, lambda: np.random.default_rng().random())


def case_new_python_generator(compile):
    return distinct_draws(compile, lambda: random.Random().random())


def case_system_generator(compile):
    source = random.SystemRandom()
    return distinct_draws(compile, lambda: source.random())


# Resizing by a factor that leaves a size as it is, or doubles it


def case_nearest_size_stays(compile):
    return differentiated(compile, lambda x: F.interpolate(x, scale_factor=1.1), wave(1, 1, 8, 8))


def case_nearest_size_doubles(compile):
    return differentiated(compile, lambda x: F.interpolate(x, scale_factor=2.1), wave(1, 1, 5, 5))


# Aliases and hooks


def case_data_is_assigned_once(compile):
    weight = nn.Parameter(ramp(3))

    def f(x):
        out = (x * weight).sum()
        weight.data = weight.data + 10
        return out

    f = compile(f)
    return [f(torch.ones(3)).detach() for _ in range(3)], weight.detach()


def case_hook_on_the_accumulator_arrives_late(compile):
    model = layer()
    step = compile(lambda x: backward(model, x), model)
    list(map(step, batches(2)))
    node = torch.autograd.graph.get_gradient_edge(model.weight).node
    node.register_prehook(lambda grads: (grads[0] * 0,))
    step(wave(5, 3))
    return model.weight.grad


def case_registered_backward_reads_a_setting(compile):
    name, setting = operator_name("twice"), {}
    twice = torch.library.custom_op(name, lambda x: x * 2, mutates_args=(), schema="(Tensor x) -> Tensor")
    twice.register_fake(torch.empty_like)
    twice.register_autograd(lambda ctx, grad: grad * setting["factor"])
    op = getattr(torch.ops.cases, name.removeprefix("cases::"))
    f, seen = compile(lambda x: torch.autograd.grad(op(x).sum(), x)), []
    for setting["factor"] in (2.0, 7.0):
        seen.append(repeat(f, ramp(3).requires_grad_()))
    return seen


def case_array_is_written_through_a_tensor(compile):
    array = np.zeros(3, np.float32)
    f = compile(lambda x: torch.from_numpy(array).copy_(x).sum())
    f(torch.zeros(3))
    f(torch.ones(3))
    return array.tolist()


# Writes whose functional form names an empty tensor


def case_column_is_assigned(compile):
    def f(x):
        y = torch.zeros_like(x)
        y[:, 1] = x[:, 0].square()
        return y

    return on_a_batch(compile, f)


def case_circular_padding(compile):
    return on_a_batch(compile, lambda x: F.pad(x[None], (1, 1), mode="circular"))


def case_channels_are_dropped(compile):
    return on_a_batch(compile, lambda x: F.dropout2d(x[None, :, :, None], 0.5))[0].shape


def case_alignment_lengths_are_tuples(compile):
    labels = T([[1, 2], [2, 1]])
    return differentiated(compile, lambda x: F.ctc_loss(x.log_softmax(2), labels, (6, 5), (2, 1)), wave(6, 2, 4))


# Higher-order operators


def case_checkpoint_with_dropout(compile):
    return on_a_batch(compile, lambda x: checkpoint(lambda x: F.dropout(x.sin()), x, use_reentrant=False))[0].shape


def case_custom_op_writes_its_argument(compile):
    def add_one(x: torch.Tensor) -> None:
        x += 1

    add_one = torch.library.custom_op(operator_name("add_one"), add_one, mutates_args=("x",))
    return repeat(compile(lambda x: (add_one(x), x * 2)), ramp(3))


# Others


def case_hidden_state_is_detached_in_place(compile):
    model = layer()
    model.hidden = torch.zeros(5, 2)

    def step(x):
        model.hidden.detach_()
        model.hidden = (model(x) + model.hidden).tanh()
        model.hidden.sum().backward()

    return list(map(compile(step, model), batches())), model.weight.grad


def case_step_takes_a_keyword(compile):
    class Polyak(torch.optim.SGD):
        def step(self, loss):
            self.param_groups[0]["lr"] = min(0.3, float(loss))
            super().step()

    return around_step(compile, Polyak, lambda model, optimizer, loss: optimizer.step(loss=loss))


def case_prepared_for_quantisation(compile):
    model = nn.Sequential(layer())
    model.qconfig = torch.ao.quantization.get_default_qat_qconfig("x86")
    torch.ao.quantization.prepare_qat(model, inplace=True)
    return list(map(compile(lambda x: backward(model, x), model), batches()))
