import copy
import functools
import io
import sys
import warnings
from unittest import mock

import numpy as np
import pytest
import stepjit
import torch
import torch.nn.functional as F
from support import batch, classifier, compare, matches_eager, state_of
from torch import optim
from torch.optim import lr_scheduler

NATIVE = [
    (optim.SGD, {}),
    (optim.SGD, {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
    (optim.SGD, {"momentum": 0.9, "dampening": 0.3, "maximize": True}),
    (optim.Adam, {"amsgrad": True, "weight_decay": 0.1, "foreach": True}),
    (optim.Adam, {"lr": torch.tensor(0.01), "fused": True}),
    (optim.AdamW, {"lr": np.float32(0.01)}),
    (optim.Adagrad, {"lr_decay": 0.1, "initial_accumulator_value": 0.2}),
    (optim.RMSprop, {"centered": True, "momentum": 0.5, "eps": 1e-3}),
    (optim.Adadelta, {"lr": 1}),
    (optim.Adamax, {}),
    (optim.NAdam, {"weight_decay": 0.1, "decoupled_weight_decay": True}),
    (optim.RAdam, {}),
]


class Sign(optim.Optimizer):
    def __init__(self, parameters, lr):
        super().__init__(parameters, {"lr": lr, "steps": 0})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            group["steps"] += 1
            for parameter in group["params"]:
                parameter.sub_(parameter.grad.mul(50).tanh(), alpha=group["lr"] / group["steps"])


def training_with(kind, settings):
    def scenario(jit):
        net = classifier(kind, torch.nn.Tanh, **settings)
        step = jit(net.step, net.model, net.optimizer, strict=True)
        for _ in range(7):
            yield step(*batch()), state_of(net.model, net.optimizer)

    return scenario


@pytest.mark.parametrize(("kind", "settings"), NATIVE)
def test_a_stock_optimizer_is_one_node(kind, settings):
    compare(training_with(kind, settings), compiles=1 + ("dampening" in settings))


@pytest.mark.parametrize("kind", [optim.ASGD, optim.Rprop, optim.Adafactor, Sign])
def test_any_other_optimizer_is_operators_and_soon_steady(kind):
    compiles = []

    def scenario(jit):
        for outcome in training_with(kind, {})(jit):
            compiles.append(stepjit.stats().compiles)
            yield outcome

    compare(scenario)
    assert compiles[-5] == compiles[-1]


SCHEDULERS = [
    lambda o: lr_scheduler.OneCycleLR(o, 0.1, total_steps=8),
    lambda o: lr_scheduler.CosineAnnealingLR(o, 8),
    lambda o: lr_scheduler.LambdaLR(o, lambda step: min(step, 3) / 3),
    lambda o: lr_scheduler.StepLR(o, 2),
]


@pytest.mark.parametrize("schedule", SCHEDULERS)
@pytest.mark.parametrize(("kind", "settings"), [(optim.AdamW, {}), (optim.SGD, {"momentum": 0.9})])
def test_schedulers_take_one_compile(schedule, kind, settings):
    def scenario(jit):
        net = classifier(kind, **settings)
        scheduler, step = schedule(net.optimizer), jit(net.step, net.model, net.optimizer)
        for _ in range(7):
            yield step(*batch()), state_of(net.model, net.optimizer)
            scheduler.step()

    with warnings.catch_warnings():
        warnings.simplefilter("error")  # such as that the scheduler stepped before the optimizer
        compare(scenario, compiles=1, recordings=2)


@matches_eager(compiles=1)
def test_edits_of_settings_take_one_compile(jit):
    net = classifier(optim.Adam)
    step = jit(net.step, net.model, net.optimizer)
    edits = [{}, {"weight_decay": 0.1}, {"lr": 1}, {"lr": np.float64(0.01), "betas": (0.5, 0.6)}, {"eps": 0.1}]
    for edit in [*edits, {"weight_decay": 0}, {"betas": [0.8, 0.9]}, {"name": "all"}]:
        net.optimizer.param_groups[0].update(edit)
        yield step(*batch()), state_of(net.model, net.optimizer)


@matches_eager()
def test_edits_of_structure(jit):
    net = classifier()
    net.optimizer.param_groups[0]["params"][:] = net.model[0].parameters()
    step = jit(net.step, net.model, net.optimizer)
    edits = [
        lambda: net.optimizer.param_groups[0].update(momentum=0.9),
        lambda: net.optimizer.param_groups[0].update(maximize=True),
        lambda: net.optimizer.add_param_group({"params": net.model[2].parameters(), "lr": 0.2, "momentum": 0.5}),
        net.optimizer.state.clear,
        lambda: net.optimizer.param_groups[0].update(momentum=0),
        lambda: net.optimizer.register_step_post_hook(lambda o, *_: net.model[0].bias.data.zero_()),
    ]
    for edit in [lambda: None, *edits]:
        edit()
        for _ in range(2):
            yield step(*batch()), state_of(net.model, net.optimizer)


@matches_eager(compiles=1)
def test_checkpoints_move_both_ways(jit):
    net, other = classifier(optim.Adam), classifier(optim.Adam)
    step = jit(net.step, net.model, net.optimizer)

    def move(source, destination):
        file = io.BytesIO()
        torch.save([source.model.state_dict(), source.optimizer.state_dict()], file)
        file.seek(0)
        for owner, saved in zip((destination.model, destination.optimizer), torch.load(file), strict=True):
            owner.load_state_dict(saved)

    for _ in range(3):
        yield step(*batch()), step(*batch())
        move(net, other)
        yield other.step(*batch())
        move(other, net)
    yield state_of(net.model, net.optimizer)


@pytest.mark.parametrize("kind", [optim.Adam, optim.ASGD])
def test_closure(kind):
    def scenario(jit):
        net = classifier(kind)

        def step(x, y):
            def closure():
                net.optimizer.zero_grad()
                loss = F.cross_entropy(net.model(x), y)
                loss.backward()
                return loss

            return net.optimizer.step(closure)

        step = jit(step, net.model, net.optimizer)
        for _ in range(3):
            yield step(*batch()), state_of(net.model, net.optimizer)

    compare(scenario, compiles=1 if kind is optim.Adam else None)


@matches_eager(compiles=3, recordings=2)
def test_learning_rate_set_inside_and_average_taken_after(jit):
    net = classifier(optim.Adam)
    average = copy.deepcopy(net.model)

    def step(x, y, lr):
        for group in net.optimizer.param_groups:
            group["lr"] = lr
        loss = net.step(x, y)
        with torch.no_grad():
            torch._foreach_lerp_(list(average.parameters()), list(net.model.parameters()), 0.5)
        return loss, net.optimizer.param_groups[0]["lr"]

    step = jit(step)
    for i in range(5):
        yield step(*batch(), 0.1 / (i + 1)), state_of(net.model, net.optimizer, average)


@pytest.mark.parametrize("schedule", SCHEDULERS)
@pytest.mark.filterwarnings("error:Detected call")
def test_scheduler_inside_the_step_behaves_as_in_eager(schedule):
    def scenario(jit):
        net = classifier(optim.Adam)
        scheduler = schedule(net.optimizer)
        step = jit(lambda x, y: (net.step(x, y), scheduler.step()))
        for _ in range(7):
            yield step(*batch()), state_of(net.model, net.optimizer), scheduler.last_epoch, scheduler.get_last_lr()

    compare(scenario)


@matches_eager(compiles=1)
def test_lbfgs_takes_a_compiled_closure(jit):
    weight, target = torch.zeros(3, requires_grad=True), torch.randn(3)
    optimizer = optim.LBFGS([weight], max_iter=4)

    @jit
    def closure():
        optimizer.zero_grad()
        loss = (weight - target).square().sum()
        loss.backward()
        return loss.detach()

    yield optimizer.step(closure), weight


@matches_eager()
def test_lbfgs_inside_the_step(jit):
    weight = torch.zeros(3, dtype=torch.float64, requires_grad=True)
    optimizer = optim.LBFGS([weight], max_iter=2)

    def closure(target):
        optimizer.zero_grad()
        loss = (weight - target).pow(4).sum()
        loss.backward()
        return loss

    step = jit(lambda target: optimizer.step(lambda: closure(target)).detach())
    for _ in range(3):
        yield step(torch.randn(3)), weight


@matches_eager()
def test_parameters_are_used_after_a_saved_step_method(jit):
    net = classifier(Sign)
    update = net.optimizer.step

    @jit
    def step(x, y):
        F.cross_entropy(net.model(x), y).backward()
        update()
        return net.model(x).detach()

    for _ in range(4):
        yield step(*batch())


@matches_eager()
def test_a_patched_kernel_is_not_replaced(jit):
    net, module = classifier(optim.Adam), sys.modules[optim.Adam.__module__]
    step, stock = jit(net.step), module._single_tensor_adam
    for call in range(8):
        slower = lambda *lists, lr, **settings: stock(*lists, lr=lr / 3, **settings)  # noqa: E731
        with mock.patch.object(module, "_single_tensor_adam", slower if call > 4 else stock):
            yield step(*batch()), state_of(net.model)


@pytest.mark.parametrize("settings", [{}, {"fused": True}])
def test_a_gradient_scaler_grows_and_skips(settings):
    compare(functools.partial(scaled_training, settings))


def scaled_training(settings, jit):
    net, scaler = classifier(optim.Adam, **settings), torch.amp.GradScaler("cpu", init_scale=4.0, growth_interval=2)

    @jit
    def step(x, y):
        net.optimizer.zero_grad()
        scaler.scale(F.cross_entropy(net.model(x), y)).backward()
        scaler.step(net.optimizer)
        scaler.update()

    for turn in range(10):
        x, y = batch()
        step(x / (turn != 4), y)
        yield net.model.state_dict(), net.optimizer.state_dict(), scaler.get_scale()


@matches_eager()
def test_nesterov_momentum_over_lists_changes_the_gradients(jit):
    net = classifier(optim.SGD, momentum=0.9, nesterov=True, foreach=True)
    step = jit(net.step)
    for _ in range(5):
        yield step(*batch()), state_of(net.model, net.optimizer)
