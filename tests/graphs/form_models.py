"""The models that forms.py has PyTorch print and save. Each comes with its arguments."""

import itertools

import torch
import torch.nn.functional as F
from torch import nn
from torch._higher_order_ops.map import map as map_rows
from torch._higher_order_ops.scan import scan
from torch.utils._pytree import tree_flatten, tree_unflatten
from torch.utils.checkpoint import checkpoint


class Apply(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, *args):
        return self.function(*args, *self.layers)


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, grad):
        return 2 * grad * ctx.saved_tensors[0]


def first(layer):
    return Apply(lambda x, layer: layer(x)[0], layer)


def modes(x, layer):
    with torch.no_grad():
        y = layer(x).tanh()
    with torch.autocast("cpu"):
        z = F.relu(layer(x))
        with torch.autocast("cpu", enabled=False):
            w = z.float() @ y.T
        return F.mse_loss(z, z * 2) + w


def control(x, layer):
    x = torch.cond(x.sum() > 0, lambda x: layer(x).sin(), lambda x: x.cos(), (x,))
    return scan(lambda carry, row: (carry + row, carry * row), torch.ones(4), x)[1]


def nested(x, layer):
    def inner(x):
        return torch.cond(x[0, 0] > 0, layer, lambda x: x * 2, (x,))

    with torch.inference_mode():
        scale = x.cos()
    return torch.cond(x.abs().mean() > 0, inner, lambda x: layer(x).tanh(), (x * scale.clone(),))


def recurrence(x, layer):
    def turn(h, row):
        h = layer(h + row).tanh()
        return h, h.clone()

    return scan(turn, torch.zeros(2, 4), x, dim=1, reverse=True)[1]


def counting(x):
    return torch.while_loop(lambda i, x: x.abs().sum() < 50, lambda i, x: (i + 1, x * 2), (torch.tensor(0), x))


def subscripts(x, layer):
    y = layer(x).clone()
    y[:, 0] = 1
    y[1:] += 2
    a, b = y.chunk(2, -1)
    joined = torch.cat([a.masked_fill(b > 0, -torch.inf), torch.where(a > b, a, b)], dim=1)
    return torch.einsum("ab,cb->ac", joined.clamp(min=-1), x)[..., None].max(dim=0).values


def losses(x, layer):
    y, classes = layer(x), x.argmax(1)
    return (
        F.l1_loss(y, x) + F.huber_loss(y, x) + F.binary_cross_entropy_with_logits(y, x.sigmoid()),
        F.kl_div(y.log_softmax(1), x.softmax(1), reduction="batchmean") + F.cross_entropy(y, classes),
        F.cosine_similarity(F.normalize(y), x).norm() + F.multi_margin_loss(y, classes),
    )


class Spectral(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(3, 3, dtype=torch.complex64) / 2)

    def forward(self, z):
        waves = torch.fft.rfft(z.real * 2) @ self.weight.mH
        waves[0].imag.mul_(0.5)
        turned = (waves * (1 - 2j) + 0.5j).conj() / torch.polar(waves.abs() + 1, waves.angle())
        window = torch.hann_window(4)
        bins = torch.stft(z.imag.flatten(), 4, 2, window=window, return_complex=True)
        return torch.fft.irfft(turned.exp()) + turned.conj().imag.sum(), torch.fft.fftshift(bins * -1j), turned.conj()


def small_models():
    x, image, sequence = torch.randn(3, 4), torch.randn(2, 2, 6, 6), torch.randn(2, 3, 4)
    cnn = nn.Conv2d(2, 2, 3), nn.BatchNorm2d(2), nn.ReLU(True), nn.MaxPool2d(2), nn.Upsample(scale_factor=2)
    unet = (
        *(nn.Conv2d(2, 4, 3, padding="same", padding_mode="reflect"), nn.GroupNorm(2, 4), nn.SiLU(), nn.AvgPool2d(2)),
        *(nn.ConvTranspose2d(4, 4, 2, 2), nn.InstanceNorm2d(4), nn.PReLU(), nn.Upsample((5, 7), mode="bilinear")),
        *(nn.Dropout2d(), nn.PixelShuffle(2), nn.AdaptiveMaxPool2d(2), nn.Flatten(), nn.LogSoftmax(1)),
    )
    decoder = nn.TransformerDecoderLayer(4, 2, 8, batch_first=True, norm_first=True, activation="gelu")
    causal = nn.Transformer.generate_square_subsequent_mask
    cells = nn.LSTMCell(4, 5), nn.GRUCell(5, 6), nn.RNNCell(6, 3)
    models = {
        "mlp": (nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.LayerNorm(8), nn.Dropout(), nn.Linear(8, 2)), x),
        "cnn": (nn.Sequential(*cnn), image),
        "unet": (nn.Sequential(*unet), image),
        "encoder": (nn.TransformerEncoderLayer(4, 2, 4, batch_first=True), sequence),
        "decoder": (Apply(lambda x, layer: layer(x, x, tgt_mask=causal(3), tgt_is_causal=True), decoder), sequence),
        "lstm": (first(nn.LSTM(4, 2, bidirectional=True)), sequence),
        "gru": (first(nn.GRU(4, 3, num_layers=2, bidirectional=True, batch_first=True)), sequence),
        "cells": (Apply(lambda x, lstm, gru, rnn: rnn(gru(lstm(x)[0])), *cells), x),
        "bags": (nn.EmbeddingBag(20, 4), torch.randint(20, (2, 6))),
        "losses": (Apply(losses, nn.Linear(4, 4)), x),
        "subscripts": (Apply(subscripts, nn.Linear(4, 4)), x),
        "modes": (Apply(modes, nn.Linear(4, 4)), x),
        "control": (Apply(control, nn.Linear(4, 4)), x),
        "nested": (Apply(nested, nn.Linear(4, 4)), x),
        "recurrence": (Apply(recurrence, nn.Linear(4, 4)), torch.randn(2, 5000, 4)),
        "attention": (Apply(lambda x, f: f(x, x, x)[0], nn.MultiheadAttention(4, 2, batch_first=True)), sequence),
        "complex": (Spectral(), torch.complex(x, x.flip(0))),
        "counting": (Apply(counting), x),
        "map": (Apply(lambda x: map_rows(lambda row, y: row.sin() + y, x, x[0].clone())), x),
        "checkpoint": (
            Apply(lambda x, f: checkpoint(lambda x: f(x).sin(), x, use_reentrant=False), nn.Linear(4, 4)),
            x,
        ),
        "function": (Apply(lambda x, layer: Square.apply(layer(x)), nn.Linear(4, 4)), x),
    }
    return {name: (model.eval(), (x,)) for name, (model, x) in models.items()}


def published_models():
    import transformers as hf

    ids = torch.randint(20, (2, 6))
    small = {"num_hidden_layers": 1, "hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    models = {
        "llama": (hf.LlamaModel(hf.LlamaConfig(use_cache=False, vocab_size=20, **small)), ids),
        "bert": (hf.BertModel(hf.BertConfig(vocab_size=20, **small)), ids),
        "gpt2": (hf.GPT2Model(hf.GPT2Config(n_layer=1, n_embd=16, n_head=2, vocab_size=20, use_cache=False)), ids),
        "t5": (hf.T5EncoderModel(hf.T5Config(num_layers=1, d_model=16, d_ff=16, num_heads=2, vocab_size=20)), ids),
        "vit": (hf.ViTModel(hf.ViTConfig(image_size=8, patch_size=4, **small)), torch.randn(2, 3, 8, 8)),
    }
    return {name: (first(model).eval(), (x,)) for name, (model, x) in models.items()}


def over_tensors(function, args, kwargs, *layers):
    """A model that takes just the tensors among the arguments."""
    leaves, structure = tree_flatten((args, kwargs))
    places = [i for i, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]

    def call(*given):
        filled = list(leaves)
        for i, place in enumerate(places):
            filled[place] = given[i]
        args, kwargs = tree_unflatten(filled, structure)
        return (given[-1] if layers else function)(*args, **kwargs)

    return Apply(call, *layers).eval(), tuple(leaves[place] for place in places)


def spread(samples, count):
    samples = list(itertools.islice(samples, 200))
    return samples[:: -max(1, len(samples) // count)][:count]


def database_models(is_wanted, count):
    """Some samples of each entry in PyTorch's own databases of modules and operators."""
    from torch.testing._internal.common_methods_invocations import op_db
    from torch.testing._internal.common_modules import module_db

    for info in filter(lambda info: is_wanted(info.name), module_db):
        samples = info.module_inputs_func(info, "cpu", torch.float32, requires_grad=False, training=False)
        for number, sample in enumerate(spread(samples, count)):
            module = info.module_cls(*sample.constructor_input.args, **sample.constructor_input.kwargs)
            given = sample.forward_input
            yield f"{info.name}-{number}", over_tensors(None, given.args, given.kwargs, module)
    for info in filter(lambda info: is_wanted(info.name) and info.supports_dtype(torch.float32, "cpu"), op_db):
        for number, sample in enumerate(spread(info.sample_inputs("cpu", torch.float32), count)):
            yield f"{info.full_name}-{number}", over_tensors(info.op, (sample.input, *sample.args), sample.kwargs)
