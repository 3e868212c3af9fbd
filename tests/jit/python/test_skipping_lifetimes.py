"""What the entries of a step keep alive, and that threads can share them."""

import gc
import threading
import weakref

import pytest
import stepjit
import torch
from case_support import Box
from skipping_support import X, skipped
from support import batch, classifier
from torch import nn


@pytest.fixture
def without_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


def test_an_entry_keeps_no_argument_or_result_and_dies_with_its_step(without_collector):
    net = classifier(torch.optim.Adam)
    step = stepjit.jit(net.step)
    for _ in range(4):
        x, y = batch()
        references = [weakref.ref(x), weakref.ref(step(x, y))]
        del x
        assert [reference() for reference in references] == [None, None]
    assert skipped(step) == 2
    references = [weakref.ref(it) for it in (step, net.model[0].weight, net.model[0].weight.grad)]
    del step, net
    assert [reference() for reference in references] == [None] * 3


def test_a_replaced_model_is_let_go(without_collector):
    box = Box()
    step = stepjit.jit(torch.no_grad()(lambda x: box.model(x)))
    for _ in range(3):
        box.model = nn.Linear(3, 2)
        for _ in range(4):
            assert torch.allclose(step(X), box.model(X))
        weight, box.model = weakref.ref(box.model.weight), nn.Linear(3, 2)
        step(X)
        assert weight() is None
    assert skipped(step) >= 6


def test_threads_share_an_entry():
    step, wrong = stepjit.jit(lambda x: {"y": (x * 2).sum(0)}), []

    def work(shift):
        x = X + shift
        wrong.extend(shift for _ in range(300) if not torch.allclose(step(x)["y"], (x * 2).sum(0)))

    threads = [threading.Thread(target=work, args=(shift,)) for shift in range(4)]
    for action in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            action(thread)
    assert not wrong and skipped(step) > 600
