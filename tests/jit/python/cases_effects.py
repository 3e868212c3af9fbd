"""Random numbers, effects, and what libraries do inside a step. test_cases.py runs them."""

import contextlib
import csv
import io
import math
import multiprocessing
import queue
import random
import tempfile
import threading
import types
import typing
import weakref
from unittest import mock

import numpy as np
import torch
import torch.nn.functional as F
from case_support import Box, X, around, linear, meanwhile, repeat, trainer
from torch import nn

# Random numbers


def case_system_random_in_the_step(compile):
    source = random.SystemRandom()
    step = compile(lambda x: x * source.random())
    return len({step(X)[0, 0].item() for _ in range(5)})


def case_torch_generator_made_in_the_step(compile):
    step = compile(lambda x: x + torch.randn(3, generator=torch.Generator()))
    return [step(X) for _ in range(3)]


def case_seed_repeats_after_lazy_initialisation(compile):
    seen = set()

    def step(x):
        seen.add(x.dim())
        return F.dropout(x)

    step, masks = compile(step), []
    for _ in range(2):
        torch.manual_seed(0)
        masks.append(step(torch.ones(64)))
    return torch.equal(*masks)


# Numbers and sizes that change


def case_size_in_a_string(compile):
    step = compile(lambda x: (x * 2, f"batch of {x.size(0)}"))
    return [step(torch.ones(n))[1] for n in range(2, 8)]


def case_isinstance_of_a_size(compile):
    step = compile(lambda x: (x * 2, isinstance(x.size(0), int)))
    return [step(torch.ones(n))[1] for n in range(2, 8)]


def case_step_number_as_a_key_stays_an_int(compile):
    log = {}

    def step(x, number):
        log[number] = x.sum()

    step = compile(step)
    for number in range(3):
        step(X, number)
    return [type(key) is int for key in log]


# Effects and settings outside the step


def case_gradients_kept_from_each_call(compile):
    model = linear()
    step, kept = compile(trainer(model, torch.optim.SGD(model.parameters(), lr=0.1))), []
    for _ in range(3):
        step(X)
        kept.append(model.weight.grad)
    return kept


def case_line_appended_to_a_file(compile):
    with tempfile.NamedTemporaryFile("r") as log:
        path = log.name

        def step(x):
            if x.isnan().any():
                with open(path, "a") as file:
                    file.write("skipped\n")
            return x + 1

        step = compile(step)
        for _ in range(3):
            step(X * math.nan)
        return log.read()


def case_csv_row_for_each_call(compile):
    text = io.StringIO()
    writer = csv.writer(text)

    def step(x):
        writer.writerow([len(x), (x > 0).sum().item()])

    step = compile(step)
    for _ in range(3):
        step(X)
    return text.getvalue()


def case_losses_put_on_a_simple_queue(compile):
    losses = queue.SimpleQueue()
    step = compile(lambda x: losses.put(x.sum()))
    for shift in range(3):
        step(X + shift)
    return losses.qsize()


def case_shared_value_of_multiprocessing(compile):
    epsilon = multiprocessing.Value("d", 1.0)
    return around(compile(lambda x: x * epsilon.value), lambda: setattr(epsilon, "value", 2.0))


def case_saved_tensors_hooks_end(compile):
    model = linear()
    step = compile(trainer(model, torch.optim.SGD(model.parameters(), lr=0.1)))
    with torch.autograd.graph.saved_tensors_hooks(lambda t: t.round(), lambda t: t):
        repeat(step, X)
    repeat(step, X)
    return model.weight.grad


def case_validation_of_distributions_turned_on(compile):
    step = compile(lambda x: torch.distributions.Normal(x, x).log_prob(x))
    with mock.patch.object(torch.distributions.Distribution, "_validate_args", False):
        repeat(step, X)
    try:
        with mock.patch.object(torch.distributions.Distribution, "_validate_args", True):
            step(X)
    except ValueError:
        return "raised"


def case_section_of_a_config_chosen_by_name(compile):
    config, phase = Box(warm=Box(scale=1.0)), "warm"
    step = compile(lambda x: x * getattr(config, phase).scale)
    return around(step, lambda: setattr(config.warm, "scale", 2.0))


# Steps that must not raise


def case_another_thread_draws_during_the_first_call(compile):
    def step(x):
        pause()
        return x * 2

    with meanwhile(lambda: torch.rand(3)) as pause:
        return repeat(compile(step), X), torch.rand(3)


def case_batch_norm_between_a_forward_and_its_backward(compile):
    model = nn.Sequential(linear(), nn.BatchNorm1d(2))
    loss = model(X).pow(3).sum()
    repeat(compile(lambda x: model(x).detach()), X + 1)
    loss.backward()
    return model[1].weight.grad


def case_owner_behind_a_weak_proxy(compile):
    owner = Box(weight=1.0)
    proxy = weakref.proxy(owner)
    return around(compile(lambda x: x * proxy.weight), lambda: setattr(owner, "weight", 2.0))


def case_file_in_a_branch_that_never_runs(compile):
    owner = Box(verbose=False, log=io.StringIO())

    def step(x):
        if owner.verbose:
            owner.log.write("step\n")
        return x * 2

    step = compile(step)
    return [step(X) for _ in range(3)]


def case_long_chain_of_objects(compile):
    node = None
    for _ in range(500):
        node = Box(parent=node, scale=2.0)
    return repeat(compile(lambda x: x * node.scale * node.parent.scale), X)


def case_first_step_of_quantisation_aware_training(compile):
    model = nn.Sequential(linear())
    model.qconfig = torch.ao.quantization.get_default_qat_qconfig("x86")
    torch.ao.quantization.prepare_qat(model, inplace=True)
    step = compile(trainer(model, torch.optim.SGD(model.parameters(), lr=0.1)))
    return [step(X) for _ in range(3)]


def case_gradient_dtype_changed(compile):
    model = linear()

    def step(x):
        model.zero_grad()
        model(x).sum().backward()

    step = compile(step)
    repeat(step, X)
    model.zero_grad()
    model.weight.grad_dtype = torch.float64
    repeat(step, X)
    return model.weight.grad


def case_result_is_resized(compile):
    step = compile(lambda x: x * 2)
    return [step(X).resize_(5, 3)[:4] for _ in range(3)]


# What popular libraries do inside a step


def thrice(step):
    return [step(X + shift) for shift in range(3)]


def case_type_variable_within_reach(compile):
    library = types.ModuleType("library")
    library.T, library.scale = typing.TypeVar("T"), 2.0
    return thrice(compile(lambda x: x.T * library.scale))


def case_distribution_is_stored(compile):
    owner = Box(last=None)

    def step(x):
        owner.last = torch.distributions.Normal(x, 1.0)
        return owner.last.log_prob(x * 2)

    return thrice(compile(step)), owner.last.mean


def case_sample_is_validated(compile):
    prior = torch.distributions.Normal(torch.zeros(3), 1.0)
    return thrice(compile(lambda x: x + prior.log_prob(prior.sample())))


def case_layer_drop_draws_in_torch(compile):
    return thrice(compile(lambda x: x * 2 if torch.rand(()) < 0.5 else F.dropout(x)))


def case_context_manager_as_a_decorator(compile):
    @contextlib.contextmanager
    def scope():
        yield

    return thrice(compile(scope()(lambda x: x.sin())))


def case_forward_mode_jacobian(compile):
    return thrice(compile(torch.func.jacfwd(lambda x: x.tanh().sum(1))))


def case_gradient_through_a_slice_of_a_spectrum(compile):
    def step(x):
        x = x.clone().requires_grad_()
        return torch.autograd.grad(torch.fft.rfft(x)[:, :1].abs().sum(), x)

    return thrice(compile(step))


def case_caller_differentiates_a_result(compile):
    model = linear()
    forward = compile(lambda x: model(x).tanh())
    for shift in range(3):
        forward(X + shift).sum().backward()
    return model.weight.grad


def case_array_changes_after_an_operator_read_it(compile):
    def step(x):
        array = np.ones((4, 3), np.float32)
        product = x * torch.from_numpy(array)
        array[:] = 5
        return product + 1

    return thrice(compile(step))


def case_another_thread_reads_a_result(compile):
    def step(x):
        y, seen = x.exp(), []
        thread = threading.Thread(target=lambda: seen.append(y.sum().item()))
        thread.start()
        thread.join()
        return y * seen[0]

    return thrice(compile(step))
