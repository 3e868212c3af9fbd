"""The torch.compile backend, and compile_fx."""

import subprocess
import sys

import pytest
import stepjit
import torch
import torch.nn.functional as F
from support import batch, classifier, compare, eager, matches_eager, state_of
from torch.fx.experimental.proxy_tensor import make_fx


def test_the_backend_needs_no_import():
    program = (
        "import sys, torch; y = torch.compile(lambda x: x * 2, backend='stepjit')(torch.ones(2));"
        "print(y.tolist(), sys.modules['stepjit'].stats().compiles)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[2.0, 2.0] 1\n"


@pytest.mark.parametrize("dynamic", [None, True])
def test_the_backend_trains_with_changing_sizes(dynamic):
    def scenario(jit):
        torch.compiler.reset()
        net = classifier(middle=lambda: torch.nn.BatchNorm1d(8))
        model = net.model if jit is eager else torch.compile(net.model, backend="stepjit", dynamic=dynamic)
        for n in (6, 6, 5, 9, 12, 3, 7):
            x, y = batch(n)
            net.optimizer.zero_grad()
            loss = F.cross_entropy(model(x), y)
            loss.backward()
            net.optimizer.step()
            yield loss, state_of(net.model)

    compare(scenario, compiles=6)


def test_the_backend_compiles_each_pass_for_all_sizes():
    torch.compiler.reset()
    before = stepjit.stats().compiles
    weight = torch.randn(4, requires_grad=True)

    def loss(x):
        return (x * weight).sin().flatten().mean() * x.shape[0]

    compiled = torch.compile(loss, backend="stepjit", dynamic=True)
    for n in range(5, 15):
        x = torch.randn(n, 4)
        torch.testing.assert_close(torch.autograd.grad(compiled(x), weight), torch.autograd.grad(loss(x), weight))
    assert 0 < stepjit.stats().compiles - before <= 4


@pytest.mark.parametrize("mode", ["real", "symbolic"])
def test_make_fx(mode):
    def step(weight, x):
        leaf = weight.detach().requires_grad_()
        loss = (x @ leaf).relu().view(-1).sum() / x.shape[0]
        weight.sub_(torch.autograd.grad(loss, leaf)[0], alpha=0.1)
        return loss.detach()

    def scenario(jit):
        weight, examples = torch.randn(4, 2), (torch.randn(4, 2), torch.randn(5, 4))
        function = step if jit is eager else stepjit.compile_fx(make_fx(step, tracing_mode=mode)(*examples), examples)
        for n in (5, 5, 5) if mode == "real" else (5, 3, 8):
            yield function(weight, torch.randn(n, 4)), weight

    compare(scenario, compiles=2)


@pytest.mark.parametrize("is_lifted", [False, True])
def test_export(is_lifted):
    def scenario(jit):
        model, example = classifier().model, torch.randn(5, 4)
        program = torch.export.export(model, (example,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
        lifted = list(model.parameters()) if is_lifted else []
        compiled = stepjit.compile_fx(program.graph_module if is_lifted else program.module(), [*lifted, example])
        for n in (5, 3, 8):
            x = torch.randn(n, 4)
            yield model(x) if jit is eager else compiled(*lifted, x)[0] if is_lifted else compiled(x)

    compare(scenario, compiles=2)


@matches_eager(compiles=1, recordings=1)
def test_a_step_called_under_torch_compile(jit):
    net = classifier()
    step = jit(net.step)
    outer = torch.compile(lambda x, y: step(x * 2, y) + 1, backend="eager")
    for _ in range(3):
        yield outer(*batch()), state_of(net.model)


def test_the_backend_differentiates_inputs_that_start_to_overlap():
    def function(total, other, weight):
        total.sub_(1)
        return (other * weight).sum()

    def scenario(jit):
        run = function if jit is eager else torch.compile(function, backend="stepjit")
        weight, memory = torch.ones(3, requires_grad=True), torch.arange(5.0)
        for total, other in [(torch.ones(3), torch.ones(3)), (memory[:3], memory[1:4])]:
            yield torch.autograd.grad(run(total, other, weight), weight), total

    compare(scenario)


def test_the_backend_compiles_draws_that_fill_a_tensor():
    def noisy(x):
        noise = torch.empty_like(x).normal_(1, 2) + torch.empty_like(x).exponential_()
        return x * noise + torch.empty(3).uniform_(-1, 1)

    def scenario(jit):
        torch.compiler.reset()
        step = noisy if jit is eager else torch.compile(noisy, backend="stepjit", options={"strict": True})
        for _ in range(4):
            yield step(torch.randn(5, 3))

    compare(scenario, compiles=1)
