"""Exceptions, and the state that they leave."""

import contextlib
import random
import signal
import sys

import pytest
import stepjit
import torch
import torch.nn.functional as F
from stepjit._deferring.compilers import without_dynamo
from support import batch, classifier, compare, frozen, matches_eager, state_of, training
from torch import nn


def impure(function):
    return lambda *args: function(*args) if random.random() < 1 else None


@pytest.mark.parametrize("calls_before", [0, 1, 4])
@pytest.mark.parametrize("wrap", [impure, lambda function: function])
def test_a_bad_label_leaves_what_eager_mode_does(calls_before, wrap):
    def scenario(jit):
        net = classifier(torch.optim.Adam, lambda: nn.Sequential(nn.BatchNorm1d(8), nn.Dropout()), eps=1e-3)
        step = jit(wrap(net.step))
        for _ in range(calls_before):
            step(*batch())
        before, (x, y) = frozen([list(net.model.parameters()), net.optimizer.state_dict()["state"]]), batch()
        y[4] = 3
        with pytest.raises(IndexError, match="3"):
            step(x, y)
        after = frozen([list(net.model.parameters()), net.optimizer.state_dict()["state"]])
        torch.testing.assert_close(after, before, rtol=0, atol=0)
        yield state_of(net.model), torch.get_rng_state()
        yield step(*batch())

    compare(scenario)


class Counting(torch.optim.Optimizer):
    def __init__(self, parameters, lr):
        super().__init__(parameters, {"lr": lr})

    def step(self):
        for parameter in self.param_groups[0]["params"]:
            state = self.state[parameter]
            state["count"], state["mean"] = state.get("count", 0) + 1, state.get("mean", 0) * 0.5 + parameter.grad
            parameter.data.sub_(state["mean"] / state["count"], alpha=0.1)


@pytest.mark.parametrize("has_optimizer", [True, False])
def test_a_bad_label_stops_an_update_that_is_written_in_python(has_optimizer):
    def scenario(jit):
        net = classifier(Counting)

        def by_hand(x, y):
            net.model.zero_grad()
            F.cross_entropy(net.model(x), y).backward()
            for parameter in net.model.parameters():
                parameter.data = parameter.data - 0.1 * parameter.grad

        step = jit(net.step if has_optimizer else by_hand)
        for call in range(8):
            x, y = batch()
            with pytest.raises(IndexError) if call in (0, 5) else contextlib.nullcontext():
                step(x, y + 3 * (call in (0, 5)))
            yield net.model.state_dict(), net.optimizer.state_dict()

    compare(scenario)


def test_a_bad_index_names_its_line():
    model = nn.Embedding(5, 3)
    step, ids = stepjit.jit(training(model, torch.optim.Adam(model.parameters()))), torch.tensor([0, 4])
    for _ in range(4):
        with pytest.raises(stepjit.DataError, match=r"support\.py:\d+: embedding: .*5"):
            step(ids + 1, ids % 3)
        step(ids, ids % 3)


@matches_eager()
def test_the_step_catches_an_error_in_its_data(jit):
    table, skipped = torch.randn(4, 2), []

    @jit
    def step(rows):
        try:
            found = table[rows + 0]
        except KeyError:
            return None
        except (ValueError, IndexError):
            skipped.append(len(rows))
            found = table[:1]
        return found.sum()

    for rows in ([0, 1], [2, 3], [1, 1], [0, 0], [1, 4], [3, 0], [9, 0]):
        yield step(torch.tensor(rows)), skipped


@matches_eager()
def test_a_bad_index_is_suppressed_by_a_context_manager(jit):
    table = torch.randn(3, 2)

    @jit
    def step(rows):
        found = table[:1]
        with contextlib.suppress(IndexError), torch.no_grad():
            found = table[rows + 0]
        return found.sum()

    for rows in ([0, 1], [2, 3], [1, 1], [0, 0], [1, 4], [2, 0]):
        yield step(torch.tensor(rows))


@matches_eager()
def test_a_mistake_raises_at_once_and_in_pytorchs_words(jit):
    total, reached = torch.zeros(3), []

    @jit
    def step(x):
        total.add_(1)
        y = x.exp() + total
        reached.append(1)
        return y

    for size in (3, 3, 3, 4, 3):
        try:
            yield step(torch.ones(size))
        except RuntimeError as error:
            yield type(error), str(error), total, reached


@pytest.mark.parametrize("wrap", [impure, lambda function: function])
def test_a_returned_loss_has_a_spent_graph(wrap):
    net = classifier()

    def step(x, y):
        loss = F.cross_entropy(net.model(x), y)
        loss.backward()
        return loss

    expected, step = step(*batch()), stepjit.jit(wrap(step))
    for _ in range(5):
        loss = step(*batch())
        assert repr(loss).partition(",")[2] == repr(expected).partition(",")[2]
        with pytest.raises(RuntimeError, match="a second time"):
            loss.backward()


@pytest.mark.parametrize("wrap", [impure, lambda function: function])
def test_a_write_comes_to_reach_what_autograd_has_saved(wrap):
    weight = torch.ones(3, requires_grad=True)

    def step(x, other):
        weight.grad = None
        loss = (x * weight).sum()
        other.mul_(2)
        loss.backward()

    step, x = stepjit.jit(wrap(step)), torch.ones(3)
    for _ in range(6):
        step(x, torch.ones(3))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        step(x, x.view(3))
    assert weight.grad is None


class Interrupter:
    """Handles SIGINT as the given function starts, counted from here, be it the package's, PyTorch's or the step's."""

    def __init__(self, count):
        self.count = count

    def __call__(self, frame, event, argument):
        self.count -= event == "call"
        if self.count == 0:
            self.count = -1
            signal.getsignal(signal.SIGINT)(signal.SIGINT, frame)


@pytest.mark.parametrize(("calls_before", "stride"), [(0, 211), (4, 4)])
def test_ctrl_c_at_any_moment_leaves_a_state_that_eager_mode_passes_through(calls_before, stride):
    handler, data, outcomes = signal.getsignal(signal.SIGINT), batch(), set()

    def trained(count):
        torch.manual_seed(0)
        net = classifier(torch.optim.Adam, lambda: nn.Sequential(nn.Tanh(), nn.Dropout(0)))
        for _ in range(count):
            net.step(*data)
        return net

    allowed = [trained(calls_before + more).model.state_dict() for more in (0, 1)]
    for moment in range(1, 60 * stride, stride):
        net = trained(0)
        step = stepjit.jit(impure(net.step))
        for _ in range(calls_before):
            step(*data)
        interrupter, was_interrupted = Interrupter(moment), False
        try:
            sys.setprofile(interrupter)
            step(*data)
        except KeyboardInterrupt:
            was_interrupted = True
        finally:
            sys.setprofile(None)
        assert not without_dynamo._count
        assert was_interrupted == (interrupter.count < 0), moment
        state = net.model.state_dict()
        fits = [all(torch.allclose(state[name], value, atol=1e-5) for name, value in it.items()) for it in allowed]
        assert any(fits), moment
        outcomes.add(fits.index(True))
        assert signal.getsignal(signal.SIGINT) is handler and not torch._C._len_torch_function_stack(), moment
        assert step(*data).isfinite()
    assert outcomes == {0, 1}
