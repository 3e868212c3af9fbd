"""Steps whose Python runs on every call, along a recorded path or off it."""

import _thread
import bdb
import copy
import ctypes
import gc
import pickle
import queue
import random
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import stepjit
import torch
import torch.nn.functional as F
from support import batch, classifier, compare, matches_eager, state_of
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel


def logged(function, log):
    def step(*args):
        log.append(random.random() < 1)
        return function(*args)

    return step


@matches_eager(compiles=1, recordings=1)
def test_python_runs_on_every_call_and_autograd_only_on_the_first(jit):
    net, log = classifier(torch.optim.AdamW, nn.Dropout), []

    def step(x, y):
        net.optimizer.zero_grad()
        loss = F.cross_entropy(net.model(x), y)
        loss.backward()
        norm = nn.utils.clip_grad_norm_(net.model.parameters(), 0.1)
        net.optimizer.step()
        return loss.item(), norm

    step = jit(logged(step, log))
    for _ in range(6):
        yield step(*batch()), state_of(net.model, net.optimizer), log


@matches_eager(compiles=2, recordings=2)
def test_numbers_that_vary_become_arguments(jit):
    data, weight = torch.randn(40, 3), torch.randn(3, requires_grad=True)

    def step(i, scale):
        weight.grad = None
        ((data[i : i + 4] * weight * scale).sum() + data[i, 0] / scale).backward()

    step = jit(logged(step, []))
    for i in range(5, 14):
        yield step(i, 1 / i), weight.grad


@matches_eager(compiles=2, recordings=1)
def test_an_early_read_computes_only_what_it_needs(jit):
    net = classifier()

    def step(x, y):
        hidden = net.model(x)
        assert (y >= 0).all()
        F.cross_entropy(hidden, y).backward()
        net.optimizer.step()
        net.optimizer.zero_grad()

    step = jit(logged(step, []))
    for _ in range(5):
        yield step(*batch()), state_of(net.model)


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x

    @staticmethod
    def backward(context, gradient):
        return -gradient


def in_another_thread(function, *args):
    """It uses nothing of `threading`, so that only the tensors themselves can tell the step."""
    results = queue.SimpleQueue()
    _thread.start_new_thread(lambda: results.put(function(*args)), ())
    return results.get(timeout=60)


def hooked(hidden, kept):
    hidden.register_hook(lambda gradient: gradient * 3)
    return hidden


DETOURS = {
    "keeps": lambda hidden, kept: kept.append(hidden) or hidden,
    "keeps an alias": lambda hidden, kept: kept.append(nn.Parameter(hidden, False)) or hidden,
    "reads": lambda hidden, kept: hidden * hidden.max().item(),
    "prints": lambda hidden, kept: kept.append(repr(hidden).partition("grad_fn")[2]) or hidden,
    "numpy": lambda hidden, kept: kept.append(torch.tensor(hidden.detach().numpy())) or hidden,
    "function": lambda hidden, kept: Reverse.apply(hidden),
    "hook": hooked,
    "no grad": lambda hidden, kept: hidden * torch.no_grad()(torch.exp)(hidden),
    "autocast": lambda hidden, kept: torch.autocast("cpu", torch.bfloat16)(torch.relu)(hidden),
    "thread reads": lambda hidden, kept: kept.append(in_another_thread(hidden.tolist)) or hidden,
    "thread extends": lambda hidden, kept: in_another_thread(torch.sin, hidden),
    "thread steps": lambda hidden, kept: hidden + in_another_thread(stepjit.jit(torch.sin), hidden.detach()),
}


@pytest.mark.parametrize("name", DETOURS)
def test_a_path_is_left_after_many_calls(name):
    def scenario(jit):
        net, kept = classifier(torch.optim.Adam, nn.Dropout), []

        def step(x, y, is_detour):
            net.optimizer.zero_grad()
            hidden = net.model[:2](x)
            first = hidden.mean().item()
            hidden = hidden.tanh()
            loss = F.cross_entropy(net.model[2](DETOURS[name](hidden, kept) if is_detour else hidden), y)
            loss.backward()
            net.optimizer.step()
            return loss.detach(), first

        step = jit(logged(step, []))
        for call in range(9):
            yield step(*batch(), call in (4, 5, 7)), state_of(net.model), kept

    compare(scenario)


@pytest.mark.parametrize("rows", [4, 100_000])
def test_numpy_changes_memory_between_operators(rows):
    def scenario(jit):
        array = np.ones((rows, 3), np.float32)
        shared, weight = torch.from_numpy(array), torch.ones(3, requires_grad=True)

        @jit
        def step(call):
            weight.grad = None
            first, few = (shared * weight).mean(), shared[torch.tensor([0, 2])]
            array[:] += call > 3
            second = shared + 1
            first.backward()
            shared.mul_(1.5)
            return first.detach(), few, second[0], float(array[1, 1])

        for call in range(7):
            yield step(call), weight.grad

    compare(scenario)


@matches_eager()
def test_another_thread_writes_what_an_operator_has_read(jit):
    state = torch.ones(3)

    @jit
    def step(x):
        y = x * state
        in_another_thread(lambda: state.add_(torch.rand(3)))
        return y + state, torch.rand(2)

    for _ in range(5):
        yield step(torch.randn(3))


@matches_eager()
def test_a_worker_pickles_a_result_and_reads_an_older_view(jit):
    bank = torch.zeros(4)
    older = bank[:2]

    @jit
    def step(x):
        y = bank.add_(x).exp()
        return pickle.loads(pool.submit(pickle.dumps, y).result()) + y, pool.submit(older.tolist).result()

    with ThreadPoolExecutor(1) as pool:
        for _ in range(5):
            yield step(torch.randn(4))


@matches_eager()
def test_the_caller_differentiates_a_result(jit):
    model = classifier().model
    forward = jit(lambda x: model(x).tanh())
    for _ in range(4):
        x = torch.randn(5, 4, requires_grad=True)
        (slope,) = torch.autograd.grad(forward(x).sum(), x, create_graph=True)
        slope.square().sum().backward()
        yield state_of(model)


@matches_eager()
def test_a_step_that_is_first_called_under_a_debugger(jit):
    net, seen = classifier(torch.optim.Adam), []

    class Debugger(bdb.Bdb):
        def user_line(self, frame):
            if frame.f_code is net.step.__code__ and "loss" in frame.f_locals:
                seen.append(float(frame.f_locals["loss"].detach()))
            self.set_step()

    step = jit(net.step)
    for call in range(6):
        data = batch()
        yield Debugger(skip=["torch.*", "stepjit.*"]).runcall(step, *data) if call in (0, 1, 5) else step(*data), seen


def test_a_step_whose_operators_keep_changing_stops_compiling():
    def unrolled(x, turns):
        for turn in range(turns):  # no stretch comes three times in a row, so there is no loop to roll
            x = x.sin() if turn.bit_count() % 2 else x.cos()
        return x

    step, before = stepjit.jit(unrolled), stepjit.stats()
    with pytest.warns(stepjit.FallbackWarning, match="keep changing"):
        for turns in range(1, 30):
            torch.testing.assert_close(step(torch.ones(3), turns), unrolled(torch.ones(3), turns))
    after = stepjit.stats()
    assert 0 < after.compiles - before.compiles < 12
    assert after.fallbacks["a fragment"] - before.fallbacks.get("a fragment", 0) > 17


@pytest.mark.parametrize("is_pure", [True, False])
def test_a_dropped_step_is_freed_without_the_collector(is_pure):
    net = classifier(torch.optim.Adam)
    step = stepjit.jit(net.step if is_pure else logged(net.step, []))
    gc.collect()
    gc.disable()
    try:
        for _ in range(4):
            step(*batch())
        memory = weakref.ref(step._memory.programs)
        del step
        assert memory() is None
    finally:
        gc.enable()


def through_dlpack(hidden, early):
    array = np.from_dlpack(early)
    product = hidden * early
    array += 1
    return product + torch.from_dlpack(torch.utils.dlpack.to_dlpack(hidden.detach() * 2))


def through_a_pointer(hidden, early):
    doubled = hidden.detach() * 2
    numbers = (ctypes.c_float * 3).from_address(doubled.data_ptr())
    product = hidden * doubled.exp()
    numbers[0] = numbers[1]
    return product + doubled.sin()


def through_numpy_in_a_thread(hidden, early):
    product = hidden * early.exp()
    in_another_thread(lambda: early.numpy().fill(2))
    return product + early


def through_a_data_loader(hidden, early):
    rows = hidden.detach().sin()
    options = {"num_workers": 1, "multiprocessing_context": "fork", "collate_fn": lambda it: torch.stack(it) + 1}
    return hidden * sum(torch.utils.data.DataLoader(rows, 3, **options))


def under_inference_mode(hidden, early):
    with torch.inference_mode():
        factor = (hidden + early).exp().mul_(2)
    return hidden * factor.clone()


def with_a_backward_hook(hidden, early):
    module = nn.Tanh()
    module.register_full_backward_hook(lambda _, inputs, outputs: (inputs[0] * outputs[0].tolist()[0],))
    return module(hidden)


def with_copies(hidden, early):
    copies = pickle.loads(pickle.dumps(early * 2)), copy.deepcopy(early + 1), torch.tensor([hidden[0], hidden[1], 3.0])
    return hidden * sum(copies)


def under_torch_compile(hidden, early):
    return torch.compile(lambda x: x.sin() * 2, backend="eager")(hidden)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:Converting a tensor")
@pytest.mark.parametrize(
    "detour",
    [
        through_dlpack,
        through_a_pointer,
        through_numpy_in_a_thread,
        through_a_data_loader,
        under_inference_mode,
        with_a_backward_hook,
        with_copies,
        under_torch_compile,
    ],
)
def test_other_ways_to_a_pending_tensor(detour):
    def scenario(jit):
        weight = torch.randn(3, requires_grad=True)

        def step(x, early, is_detour):
            weight.grad = None
            hidden = (x * weight).tanh()
            early.add_(1).mul_(0.5)
            result = detour(hidden, early) if is_detour else hidden * early
            result.sum().backward()
            return result.detach()

        step = jit(logged(step, []))
        for call in range(7):
            early = torch.randn(3)
            yield step(torch.randn(3), early, call in (3, 4, 6)), weight.grad, early, early._version

    compare(scenario)


@matches_eager()
def test_numbers_for_which_autograd_takes_a_short_cut(jit):
    weight = torch.randn(3, 3, requires_grad=True)

    def step(x, number, dim):
        weight.grad = None
        change = torch.diff(torch.add(x, weight, alpha=number).abs() ** number, dim=dim)
        change.sum().backward()
        return change.shape

    step = jit(logged(step, []))
    for number, dim in [(1.0, -1)] * 3 + [(0.5, -1), (0.25, -1), (0.75, -2), (0.0, -2), (1.0, -2), (2.0, -1)]:
        yield step(torch.randn(3, 3), number, dim), weight.grad


def test_a_small_step_that_must_always_be_deferred_is_left_to_pytorch():
    step, x = stepjit.jit(logged(lambda x: Reverse.apply(x * 2) + 1, [])), torch.ones(2)
    for _ in range(100):
        step(x)
    with pytest.warns(stepjit.FallbackWarning, match="the whole step.*too small"):
        for _ in range(100):
            assert step(x).tolist() == [3, 3]
    assert 128 <= step._memory.calls < 150


@pytest.mark.parametrize("first_call", [0, 4])
def test_the_choice_of_attention_kernel_is_kept_when_a_path_is_left(first_call):
    def scenario(jit):
        weight = torch.randn(1, 1, 5, 4, requires_grad=True)

        @jit
        def step(x, is_plain, is_late):
            random.random()
            query = x * weight
            with sdpa_kernel([SDPBackend.MATH] if is_plain else [SDPBackend.FLASH_ATTENTION]):
                loss = F.scaled_dot_product_attention(query, query, query).square().mean()
            (gradient,) = torch.autograd.grad(loss, weight, create_graph=is_late)
            return torch.autograd.grad(gradient.square().sum(), weight) if is_late else gradient

        for call in range(6):
            yield step(torch.randn(5, 4), call >= first_call, call >= 4)

    compare(scenario)


@pytest.mark.parametrize("is_pure", [False, True])
@pytest.mark.filterwarnings("ignore::stepjit.FallbackWarning")
def test_the_cpu_as_the_default_device(is_pure):
    def scenario(jit):
        net = classifier(torch.optim.Adam)

        @jit
        def step(x, y):
            if not is_pure:
                random.random()
            return net.step(x, y), torch.ones(2).is_meta

        for device in ["cpu"] * 10 + ["meta"]:
            data = batch()
            with torch.device(device):
                result = step(*data)
            yield result, state_of(net.model)

    compare(scenario, recordings=4)


@matches_eager()
def test_a_tensor_that_stands_for_a_number_is_read_each_time(jit):
    data = torch.arange(8.0)
    for use in (lambda k: data.add(data, alpha=k), lambda k: data[k] * 2, lambda k: data[:k].sum()):
        step = jit(logged(use, []))
        for k in range(2, 8):
            yield step(torch.tensor(k))


@matches_eager(recordings=2)
def test_a_graph_that_outlives_an_optimizers_step(jit):
    actor, critic = classifier(torch.optim.Adam), classifier(torch.optim.Adam)

    def step(x, y):
        loss = F.cross_entropy(actor.model(x), y)
        other = critic.step(x, y)
        actor.optimizer.zero_grad()
        (loss * other).backward()
        actor.optimizer.step()

    step = jit(logged(step, []))
    for _ in range(10):
        yield step(*batch()), state_of(actor.model, critic.model)


@matches_eager()
def test_a_backward_pass_that_only_takes_views(jit):
    x, log = torch.randn(3, requires_grad=True), []

    def gradient(seed):
        log.append(None)
        return torch.autograd.grad(x + 1, x, seed, allow_unused=True)

    step = jit(gradient)
    for _ in range(5):
        yield step(torch.randn(3))


@matches_eager()
def test_a_parameter_that_is_frozen_for_the_backward_pass(jit):
    critic, actor, log = torch.randn(3, requires_grad=True), torch.randn(3, requires_grad=True), []

    def accumulate(x):
        log.append(None)
        critic.requires_grad_(False)
        (actor * x * critic).sum().backward()

    step = jit(accumulate)
    for _ in range(5):
        step(torch.randn(3))
        critic.requires_grad_(True)
        yield actor.grad, critic.grad


@pytest.mark.parametrize("own", [None, 123])
def test_the_collector_waits_for_a_recording_and_no_longer(own):
    usual, during = gc.get_threshold(), []

    def step(x):
        y = x * 2
        during.append(gc.get_threshold()[0])
        if own:
            gc.set_threshold(own)
        return y

    try:
        stepjit.jit(step)(torch.ones(3))
        assert during[0] > usual[0]
        assert gc.get_threshold() == (own or usual[0], *usual[1:])
    finally:
        gc.set_threshold(*usual)
