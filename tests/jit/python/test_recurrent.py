"""Recurrent layers at lengths that vary, padded and packed, against eager mode."""

import pytest
import stepjit
import torch
from exporting import BATCH, Exported
from support import compare
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

LAYERS = {
    "lstm": lambda: nn.LSTM(3, 5),
    "stacked": lambda: nn.LSTM(3, 5, 2, dropout=0.3, bidirectional=True, batch_first=True),
    "projected": lambda: nn.LSTM(3, 6, bias=False, proj_size=5),
    "gru": lambda: nn.GRU(3, 5, 2, bidirectional=True, dropout=0.2),
    "tanh": lambda: nn.RNN(3, 5, batch_first=True),
    "relu": lambda: nn.RNN(3, 5, nonlinearity="relu", bias=False),
}
LENGTHS = (7, 12, 9, 70, 3, 31, 18, 25, 11, 44)


def trainer(layer, forward):
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.1)

    def step(x, *rest):
        optimizer.zero_grad()
        output, state = forward(x, *rest)
        (output.square().mean() + sum(part.sin().mean() for part in state)).backward()
        optimizer.step()
        return output.detach(), x.grad

    return step


def sequences(layer, length, batch):
    return torch.randn((batch, length, 3) if layer.batch_first else (length, batch, 3), requires_grad=True)


@pytest.mark.parametrize("name", LAYERS)
def test_new_lengths_compile_and_record_nothing(name):
    def scenario(jit):
        layer = LAYERS[name]()
        step = jit(trainer(layer, layer), strict=True)
        for length in LENGTHS:
            yield step(sequences(layer, length, 11))
        yield list(layer.parameters())

    compare(scenario, compiles=2, recordings=4)


@pytest.mark.parametrize("name", LAYERS)
def test_packed_sequences(name):
    def scenario(jit):
        layer = LAYERS[name]()

        def forward(x, lengths):
            packed, state = layer(pack_padded_sequence(x * 2, lengths, layer.batch_first, enforce_sorted=False))
            return pad_packed_sequence(packed, layer.batch_first, 0.5, 80)[0], state

        step = jit(trainer(layer, forward), strict=True)
        for length in LENGTHS:
            yield step(sequences(layer, length + 1, 9), torch.randint(2, length + 1, (9,)))
        yield list(layer.parameters())

    compare(scenario, compiles=8, recordings=5)


def test_second_derivatives():
    def scenario(jit):
        layer, x = nn.GRU(3, 4), torch.randn(5, 2, 3, requires_grad=True)

        @jit
        def penalty(x):
            (slope,) = torch.autograd.grad(layer(x)[0].sum(), x, create_graph=True)
            return torch.autograd.grad(slope.square().sum(), list(layer.parameters()))

        for _ in range(3):
            yield penalty(x)

    compare(scenario)


@pytest.mark.parametrize("lengths", [[2, 3], [3, 0], [3]])
def test_bad_lengths_raise_as_in_eager_mode(lengths):
    def pack(x):
        return pack_padded_sequence(x + 1, torch.tensor(lengths)).data

    with pytest.raises(RuntimeError) as expected:
        pack(torch.ones(3, 2, 1))
    with pytest.raises(RuntimeError) as raised:
        stepjit.jit(pack)(torch.ones(3, 2, 1))
    assert str(raised.value) == str(expected.value)


@pytest.mark.parametrize("name", ["lstm", "projected", "gru"])
def test_an_export_takes_any_length_and_batch(name, tmp_path):
    layer = nn.GRU(3, 5, 2, bidirectional=True) if name == "gru" else LAYERS[name]()
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.1)

    def step(x):
        optimizer.zero_grad()
        loss = layer(x)[0].square().mean()
        loss.backward()
        optimizer.step()
        return loss.detach()

    dynamic = {"x": {0: stepjit.Dim("length", min=2, max=200), 1: BATCH}}
    exported = Exported(stepjit.jit(step, layer, optimizer), tmp_path, torch.randn(6, 4, 3), dynamic=dynamic)
    for length, batch in ((9, 2), (130, 11)):
        x, loss = torch.randn(length, batch, 3), torch.empty(())
        exported(length=length, batch=batch, x=x, output0=loss)
        torch.testing.assert_close(loss, step(x))
    torch.testing.assert_close(exported.saved(), dict(layer.state_dict()))
