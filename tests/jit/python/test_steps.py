"""What a step may do, and what it leaves behind."""

import collections
import copy
import dataclasses
import gc
import json
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import stepjit
import torch
import torch.nn.functional as F
from support import batch, classifier, compare, matches_eager, state_of
from torch import nn


@matches_eager(compiles=1, recordings=1)
def test_state_is_what_eager_leaves_and_the_two_alternate(jit):
    net = classifier(torch.optim.Adam, lambda: nn.BatchNorm1d(8, affine=False), eps=1e-3)
    step = jit(net.step, net.model, net.optimizer)
    for turn in range(6):
        yield (net.step if turn in (2, 3) else step)(*batch()), state_of(net.model, net.optimizer)


@matches_eager(compiles=1, recordings=1)
def test_state_is_found_without_being_named(jit):
    net = classifier(torch.optim.AdamW)
    step = jit(net.step)
    for _ in range(3):
        yield step(*batch()), state_of(net.model, net.optimizer)


@matches_eager(compiles=2)
def test_parameters_passed_in_and_returned_without_zero_grad(jit):
    model = nn.Sequential(nn.Linear(5, 5), nn.ReLU())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    def step(x, parameters, buffers):
        torch.func.functional_call(model, parameters | buffers, x).sum().backward()
        optimizer.step()
        return list(parameters.values())

    step, x = jit(step, model, optimizer), torch.randn(3, 5, requires_grad=True)
    for _ in range(4):
        result = step(x, dict(model.named_parameters()), dict(model.named_buffers()))
        yield [a is b for a, b in zip(result, model.parameters(), strict=True)], x.grad, state_of(model)


@dataclasses.dataclass
class Sample:
    x: torch.Tensor
    scale: float


Pair = collections.namedtuple("Pair", "low high")


@matches_eager(compiles=2, recordings=2)
def test_nested_keyword_and_scalar_arguments(jit):
    def function(sample, pair, *, options, mode="plain"):
        y = (sample.x * sample.scale).clamp(pair.low, pair.high) + options["shift"][0] * options["times"]
        return {"y": y, "mode": mode, "parts": (Pair(y.min(), y.max()), [None, options["times"] + 1])}, Sample(-y, 2.0)

    function = jit(function)
    for i in range(5):
        options = {"shift": [torch.randn(3)], "times": i}
        result, sample = function(Sample(torch.randn(3), 0.5 + i), Pair(-1.0, 0.1 * i), options=options, mode="odd")
        yield result, type(result["parts"][0]), sample.x, sample.scale


@matches_eager(compiles=3)
def test_two_models_and_two_optimizers(jit):
    maker, critic = nn.Linear(3, 4), nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 1))
    of_maker, of_critic = torch.optim.Adam(maker.parameters()), torch.optim.RMSprop(critic.parameters())

    def step(noise, real):
        of_critic.zero_grad()
        of_maker.zero_grad()
        fake = maker(noise)
        (F.softplus(critic(fake.detach())) + F.softplus(-critic(real))).mean().backward()
        of_critic.step()
        critic.requires_grad_(False)
        loss = F.softplus(-critic(fake)).mean()
        loss.backward()
        critic.requires_grad_(True)
        of_maker.step()
        return loss.item()

    step = jit(step, maker, critic, of_maker, of_critic)
    for _ in range(3):
        yield step(torch.randn(5, 3), torch.randn(5, 4)), state_of(maker, critic, of_maker, of_critic)


@matches_eager(compiles=1)
def test_tied_weights_and_clipping(jit):
    model = nn.Sequential(nn.Embedding(7, 4), nn.Linear(4, 7, bias=False))
    model[1].weight = model[0].weight
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)

    def step(ids):
        model.zero_grad()
        loss = F.cross_entropy(model(ids), ids)
        loss.backward()
        norm = nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
        return loss, norm

    step = jit(step, model, optimizer)
    for _ in range(3):
        yield step(torch.randint(7, (5,))), state_of(model, optimizer)


@pytest.mark.parametrize("set_to_none", [True, False])
def test_gradient_accumulation(set_to_none):
    def scenario(jit):
        net = classifier(torch.optim.Adam)

        def step(x, y, index):
            F.cross_entropy(net.model(x), y).backward()
            if index % 3 == 2:
                net.optimizer.step()
                net.optimizer.zero_grad(set_to_none)

        step = jit(step, net.model, net.optimizer)
        for index in range(12):
            yield step(*batch(), index), state_of(net.model, net.optimizer)

    compare(scenario, compiles=5)


@matches_eager(compiles=1, recordings=2)
def test_double_backward_and_gradients_of_arguments(jit):
    model = nn.Sequential(nn.Linear(2, 4), nn.Tanh(), nn.Linear(4, 1, bias=False))

    def step(x):
        model.zero_grad()
        (slope,) = torch.autograd.grad(model(x.requires_grad_()).sum(), x, create_graph=True)
        slope.square().mean().backward()

    step = jit(step, model)
    for _ in range(3):
        x = torch.randn(5, 2)
        yield step(x), x.requires_grad, x.grad, state_of(model)


@matches_eager(compiles=1, recordings=1)
def test_hand_written_updates(jit):
    a, b, c = (torch.randn(4, requires_grad=True) for _ in range(3))

    def step(x):
        a.grad = b.grad = c.grad = None
        (a * b * c * x).sum().backward()
        a.data = a.data - 0.1 * a.grad
        b.data.sub_(b.grad, alpha=0.1)
        with torch.no_grad():
            c.sub_(0.1 * c.grad)
        return a.sum().detach()

    step = jit(step)
    for _ in range(3):
        yield step(torch.randn(4)), a, b, c, a.grad


@matches_eager(compiles=3)
def test_custom_autograd_function_and_tensor_hook(jit):
    class Reverse(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.clone()

        @staticmethod
        def backward(ctx, grad):
            return -grad * ctx.saved_tensors[0].abs().max().item()

    weight = torch.randn(3, requires_grad=True)

    def step(x):
        weight.grad = None
        hidden = weight * x
        hidden.register_hook(lambda grad: grad * 2)
        Reverse.apply(hidden).sum().backward()

    step = jit(step)
    for _ in range(3):
        yield step(torch.randn(3)), weight.grad


@matches_eager(compiles=1, recordings=1)
def test_torch_func_inside(jit):
    per_sample = torch.func.vmap(torch.func.grad(lambda w, x: (w * x).sin().sum()), (None, 0))
    function = jit(lambda w, x: per_sample(w, x))
    for _ in range(3):
        yield function(torch.randn(3), torch.randn(4, 3))


@matches_eager(compiles=9)
def test_distributions_with_gamma_functions(jit):
    model, distributions = nn.Bilinear(4, 4, 6), torch.distributions

    @jit
    def step(x, action):
        model.zero_grad()
        p, q = (F.softplus(model(x, x)) + 0.5).chunk(2, 1)
        policy = distributions.Beta(p, q)
        loss = (policy.log_prob(action) + policy.entropy() + distributions.Normal(p, q).icdf(action)).mean()
        loss.backward()
        return loss.detach()

    for _ in range(2):
        yield step(torch.randn(5, 4), torch.rand(5, 3) * 0.8 + 0.1), state_of(model)


def test_bf16_autocast():
    net = classifier()
    twin = copy.deepcopy(net.model)

    def gradients(model, x, y):
        model.zero_grad()
        with torch.autocast("cpu", torch.bfloat16):
            logits = model(x)
        F.cross_entropy(logits.float(), y).backward()
        return logits.detach()

    step = stepjit.jit(gradients)
    for _ in range(3):
        x, y = batch()
        torch.testing.assert_close(step(net.model, x, y), gradients(twin, x, y), rtol=2**-6, atol=2**-7)
        for ours, theirs in zip(net.model.parameters(), twin.parameters(), strict=True):
            torch.testing.assert_close(ours.grad, theirs.grad, rtol=2**-6, atol=2**-7)


def test_results_are_fresh_unless_they_alias():
    weight = torch.ones(3, requires_grad=True)

    @stepjit.jit
    def step(x):
        weight.grad = None
        y = x * weight
        y.sum().backward()
        return y.detach(), y.detach()[1:], x, x[1:], weight.grad

    x, other = torch.arange(5.0)[2:], torch.ones(3)
    y, tail, same, view, grad = step(x)
    step(other)
    assert y.tolist() == grad.tolist() == [2, 3, 4]
    assert same is x
    view.zero_()
    tail.fill_(7)
    assert (x.tolist(), y.tolist()) == ([2, 0, 0], [2, 7, 7])


def test_autograd_learns_of_writes():
    net = classifier()
    step = stepjit.jit(net.step)
    step(*batch())
    stale = net.model(batch()[0]).sum()
    step(*batch())
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        stale.backward()


@matches_eager()
def test_layouts_of_arguments_and_results(jit):
    function = jit(lambda x: (x.relu(), x.reshape(-1) * 2, x.t().contiguous()))
    base = torch.randn(6, 6)
    for x in (base, base.t(), base[::2, 1:4], base[:1].expand(4, 6), base[3:], base.double()):
        results = function(x)
        yield results, [result.stride() for result in results]


@matches_eager()
def test_in_place_views_and_out_arguments(jit):
    @jit
    def function(x, out):
        y = (x + 1).t_().unsqueeze_(0)
        torch.mul(y[0], 2, out=out)
        grown = torch.add(x, x, out=torch.empty(0))
        return y, grown, x.as_strided((2,), (2,), x.storage_offset() + 1) + nn.Parameter(x * 3)[0, 0]

    for start in (0, 0, 3):
        out = torch.zeros(3, 2)
        yield function(torch.randn(9)[start : start + 6].view(2, 3), out), out


@matches_eager(compiles=1)
def test_steps_within_steps_and_as_methods(jit):
    class Scaler:
        factor = 2.0

        @jit
        def apply(self, x):
            return x * self.factor

    scaler = Scaler()
    outer = jit(lambda x: scaler.apply(x) + 1)
    for _ in range(2):
        yield outer(torch.randn(3))


def test_threads_share_a_step():
    step, results = stepjit.jit(lambda x, k: (x @ x).sum(0) * k), {}

    def work(index):
        x = torch.full((8 + index % 2, 8 + index % 2), float(index))
        results[index] = all(torch.equal(step(x, k), (x @ x).sum(0) * k) for k in range(50))

    threads = [threading.Thread(target=work, args=(index,)) for index in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == dict.fromkeys(range(4), True)


def test_the_number_of_threads_is_pytorchs(tmp_path):
    step, x, before = stepjit.jit(lambda x: (x @ x).relu()), torch.randn(300, 300), torch.get_num_threads()

    def threads_used():
        for _ in range(step._memory.calls + step._skipper.skipped_calls or 2):  # calls 2, 4, 8, ... are sampled
            step(x)
        step.explain(trace=tmp_path / "trace.json")
        shares = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]  # of the one kernel
        assert all(share["tid"] < len(shares) for share in shares)  # a thread may take over that of a late one
        return len(shares)

    try:
        for limit in 3, 2, 1:
            torch.set_num_threads(limit)
            assert threads_used() == limit
        with ThreadPoolExecutor(1) as pool:  # OpenMP has a setting for each thread, and PyTorch one for all
            assert pool.submit(threads_used).result() == 1
    finally:
        torch.set_num_threads(before)


def test_the_gil_is_released():
    step, x = stepjit.jit(lambda x: (x @ x).sum()), torch.randn(600, 600)
    step(x)
    go, has_run, interval = threading.Event(), [], sys.getswitchinterval()
    thread = threading.Thread(target=lambda: go.wait() and has_run.append(True))
    thread.start()
    sys.setswitchinterval(1000)  # so that only a release lets the other thread in
    try:
        go.set()
        assert any(step(x) is not None and has_run for _ in range(200))
    finally:
        sys.setswitchinterval(interval)
        thread.join()


def test_calls_keep_nothing_and_a_dropped_step_frees_its_model():
    net = classifier(torch.optim.Adam)
    step, (x, y) = stepjit.jit(net.step), batch()
    for _ in range(3):
        step(x, y)
    first_batch, weight = weakref.ref(x), weakref.ref(net.model[0].weight)
    x = x.clone()
    gc.collect()
    assert first_batch() is None
    counts = sys.getrefcount(x), sys.getrefcount(weight())
    for _ in range(10):
        step(x, y)
    assert (sys.getrefcount(x), sys.getrefcount(weight())) == counts
    del step, net
    gc.collect()
    assert weight() is None


@matches_eager()
def test_a_view_of_a_parameter_that_is_taken_without_grad(jit):
    net = classifier(middle=lambda: nn.utils.spectral_norm(nn.Linear(8, 8)))
    step = jit(net.step)
    for _ in range(4):
        yield step(*batch()), state_of(net.model)


@matches_eager()
def test_a_bound_beyond_an_integer_dtype_means_what_it_does_in_this_pytorch(jit):
    def step(x, low):
        return x.clamp(low, 3), x.clamp_min(low), x.clone().clamp_(min=low)

    step = jit(step)
    for low in (2, 3, -2, -3, -4, -100):
        yield step(torch.tensor([0, 2, 100], dtype=torch.uint8), low)
