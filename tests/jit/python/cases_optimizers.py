"""Optimizers that are wrapped, patched or written by their user. test_cases.py runs them."""

import functools

import torch
from case_support import X, linear, trainer
from torch import nn


class Plain(torch.optim.Optimizer):
    """Gradient descent as a user would write it."""

    def __init__(self, parameters):
        super().__init__(parameters, {"lr": 0.1})
        self.scale = 1.0

    @torch.no_grad()
    def step(self):
        group = self.param_groups[0]
        for p in group["params"]:
            p.sub_(p.grad * group["lr"] * self.scale)
        self.norm = group["params"][0].grad.norm()
        return self.norm


def case_fused_optimizer_under_a_gradient_scaler(compile):
    model = linear()
    optimizer, scaler = torch.optim.SGD(model.parameters(), lr=0.1, fused=True), torch.amp.GradScaler("cpu")

    def step(x):
        optimizer.zero_grad()
        scaler.scale(model(x).square().mean()).backward()
        scaler.step(optimizer)
        scaler.update()

    step = compile(step)
    for _ in range(3):
        step(X)
    return model.weight


def case_wrapped_optimizer_step_with_a_scheduler(compile):
    model = linear()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    torch.optim.lr_scheduler.StepLR(optimizer, 10)
    inner = optimizer.step

    @functools.wraps(inner)
    def clipped():
        nn.utils.clip_grad_value_(model.parameters(), 0.01)
        inner()

    optimizer.step = clipped
    step = compile(trainer(model, optimizer))
    return [step(X) for _ in range(3)]


def case_optimizer_class_patched_beforehand(compile):
    model, inner = linear(), torch.optim.SGD.step

    def clipped(self):
        nn.utils.clip_grad_value_(model.parameters(), 0.01)
        inner(self)

    torch.optim.SGD.step = clipped
    try:
        step = compile(trainer(model, torch.optim.SGD(model.parameters(), lr=0.1)))
        return [step(X) for _ in range(3)]
    finally:
        torch.optim.SGD.step = inner


def case_own_optimizer_is_told_the_loss(compile):
    model = linear()
    optimizer = Plain(model.parameters())

    def step(x):
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        optimizer.scale = loss.detach()
        optimizer.step()

    step = compile(step)
    for _ in range(3):
        step(X)
    return model.weight


def case_rate_raised_for_one_step_of_an_own_optimizer(compile):
    model = linear()
    optimizer = Plain(model.parameters())
    train, group = trainer(model, optimizer), optimizer.param_groups[0]

    def step(x):
        usual = group["lr"]
        group["lr"] = usual * 5
        train(x)
        group["lr"] = usual

    step = compile(step)
    for _ in range(3):
        step(X)
    return model.weight


def case_own_optimizer_statistic_read_after_its_step(compile):
    model = linear()
    optimizer = Plain(model.parameters())
    optimizer.norm = torch.zeros(())
    train = trainer(model, optimizer)
    step = compile(lambda x: (train(x), optimizer.norm * 1))
    return [step(X) for _ in range(3)]


def case_warm_up_subclass_reports_its_rate(compile):
    class WarmUp(torch.optim.SGD):
        def step(self):
            self.param_groups[0]["lr"] *= 2
            super().step()

    model = linear()
    optimizer = WarmUp(model.parameters(), lr=0.01)
    train = trainer(model, optimizer)
    step = compile(lambda x: (train(x), optimizer.param_groups[0]["lr"]))
    return [step(X) for _ in range(3)]


def case_average_kept_by_a_step_hook_is_read(compile):
    model = linear()
    optimizer, average = torch.optim.SGD(model.parameters(), lr=0.1), torch.zeros(2, 3)
    optimizer.register_step_post_hook(lambda *_: average.lerp_(model.weight.detach(), 0.5))
    train = trainer(model, optimizer)
    step = compile(lambda x: (train(x), x @ average.T))
    return [step(X) for _ in range(3)]


def case_own_optimizer_step_takes_an_argument(compile):
    class Scaled(Plain):
        def step(self, scale=1.0):
            self.scale = scale
            super().step()

    model = linear()
    optimizer = Scaled(model.parameters())

    def step(x):
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step(scale=0.5)

    step = compile(step)
    for _ in range(3):
        step(X)
    return model.weight


def case_own_optimizer_under_no_grad(compile):
    class Bare(Plain):
        def step(self):
            for p in self.param_groups[0]["params"]:
                p.sub_(0.1 * p.grad)

    model = linear()
    optimizer = Bare(model.parameters())

    def step(x):
        optimizer.zero_grad()
        model(x).square().mean().backward()
        with torch.no_grad():
            optimizer.step()

    step = compile(step)
    for _ in range(3):
        step(X)
    return model.weight
