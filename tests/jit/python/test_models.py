"""Real models train for ten steps with no fallback, about as accurately as eager float32 does."""

import copy

import pytest
import stepjit
import torch
import torch.nn.functional as F
from support import eager
from torch import nn
from workloads.workloads import WORKLOADS, Workload

STEPS = 10
VOCABULARY, LENGTH = 50, 12


def training(model, loss, *batch):
    return Workload(model, torch.optim.AdamW(model.parameters(), lr=1e-3, eps=1e-6), loss, batch, clip=1.0)


def hugging_face(kind, config, dropouts, **settings):
    def build(dropout):
        import transformers

        return getattr(transformers, kind)(
            getattr(transformers, config)(**dict.fromkeys(dropouts, dropout), **settings)
        )

    return build


def text(build):
    def make(dropout):
        model, ids = build(dropout), torch.randint(1, VOCABULARY, (3, LENGTH))
        mask = torch.arange(LENGTH) < torch.tensor([[LENGTH], [7], [9]])

        def loss(ids, mask, labels):
            logits = model(input_ids=ids, attention_mask=mask, labels=labels).logits
            return F.cross_entropy(logits.flatten(0, 1), labels.flatten())  # theirs casts float64 down

        return training(model, loss, ids, mask.long(), ids.masked_fill(~mask, -100))

    return make


def vision(build):
    def make(dropout):
        model = build(dropout)
        return training(model, lambda x, y: model(x, labels=y).loss, torch.randn(8, 3, 32, 32), torch.randint(2, (8,)))

    return make


def sequence(build):
    def make(dropout):
        model = build(dropout)

        def loss(x, y):
            out = model(x)
            return F.mse_loss(out[0] if isinstance(out, tuple) else out, y)

        return training(model, loss, torch.randn(4, 6, 16), torch.randn(4, 6, 16))

    return make


class UNet(nn.Module):
    def __init__(self, dropout):
        super().__init__()

        def block(fan_in, fan_out):
            layers = nn.Conv2d(fan_in, fan_out, 3, padding=1), nn.GroupNorm(2, fan_out), nn.SiLU()
            return nn.Sequential(*layers, nn.Dropout2d(dropout))

        self.down, self.middle, self.bottom = block(3, 8), block(8, 16), block(16, 16)
        self.grow, self.up, self.head = nn.ConvTranspose2d(32, 8, 2, 2), block(16, 8), nn.Conv2d(8, 3, 1)

    def forward(self, x):
        fine = self.down(x)
        coarse = self.middle(F.max_pool2d(fine, 2))
        coarse = torch.cat([coarse, F.interpolate(self.bottom(F.avg_pool2d(coarse, 2)), scale_factor=2)], 1)
        return self.head(self.up(torch.cat([fine, self.grow(coarse)], 1)))


def unet(dropout):
    model = UNet(dropout)
    return training(
        model, lambda x, y: F.cross_entropy(model(x), y), torch.randn(2, 3, 16, 16), torch.randint(3, (2, 16, 16))
    )


def encoder(dropout):
    layer = nn.TransformerEncoderLayer(16, 2, 32, dropout, batch_first=True)
    return nn.TransformerEncoder(layer, 2)


SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 64}
WORDS = {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
BERT_DROPOUTS = ("hidden_dropout_prob", "attention_probs_dropout_prob")
# fmt: off
MODELS = {
    "gpt2": text(hugging_face("GPT2LMHeadModel", "GPT2Config", ("resid_pdrop", "embd_pdrop", "attn_pdrop"),
                              n_embd=32, n_layer=2, n_head=4, n_positions=LENGTH, **WORDS)),
    "bert": text(hugging_face("BertForMaskedLM", "BertConfig", BERT_DROPOUTS, **SMALL, **WORDS)),
    "llama": text(hugging_face("LlamaForCausalLM", "LlamaConfig", ("attention_dropout",), num_key_value_heads=2,
                               **SMALL, **WORDS)),
    "t5": text(hugging_face("T5ForConditionalGeneration", "T5Config", ("dropout_rate",), d_model=32, d_kv=8, d_ff=64,
                            num_layers=2, num_heads=4, decoder_start_token_id=0, **WORDS)),
    "vit": vision(hugging_face("ViTForImageClassification", "ViTConfig", BERT_DROPOUTS, image_size=32, patch_size=8,
                               **SMALL)),
    "hf_resnet": vision(hugging_face("ResNetForImageClassification", "ResNetConfig", (), embedding_size=8,
                                     hidden_sizes=[16, 32], depths=[1, 2])),
    "mobilenet": vision(hugging_face("MobileNetV2ForImageClassification", "MobileNetV2Config",
                                     ("classifier_dropout_prob",), depth_multiplier=0.25, output_stride=8)),
    "nn_lstm": sequence(lambda dropout: nn.LSTM(16, 8, 2, batch_first=True, dropout=dropout, bidirectional=True)),
    "nn_gru": sequence(lambda dropout: nn.GRU(16, 16, 2, batch_first=True, dropout=dropout)),
    "encoder": sequence(encoder),
    "unet": unet,
}
# fmt: on


def build(name, dropout=0.0):
    torch.manual_seed(0)
    return WORKLOADS[name]() if name in WORKLOADS else MODELS[name](dropout)


def in_float64(work):
    work.model.double()
    work.optimizer.load_state_dict(work.optimizer.state_dict())  # which casts its state
    work.batch = tuple(tensor.double() if tensor.is_floating_point() else tensor for tensor in work.batch)
    return work


def distance(a, b):
    return torch.cat([(x.double() - y).flatten() for x, y in zip(a, b, strict=True)]).norm().item()


def gradients(work):
    return [parameter.grad for parameter in work.model.parameters() if parameter.grad is not None]


@pytest.mark.parametrize("name", [*WORKLOADS, *MODELS])
def test_accuracy(name, monkeypatch):
    if name == "resnet":  # whose Winograd convolutions have the next test
        monkeypatch.setenv("STEPJIT_DISABLE", "winograd")
    assert_accurate(name)


def test_accuracy_with_winograd(monkeypatch):
    """One ReLU input in millions that rounds across 0 outweighs all other errors a thousandfold, here and in eager
    mode, and Winograd's method makes that chance larger. A smooth activation leaves the arithmetic to be compared."""
    monkeypatch.setattr(torch.nn.functional, "relu", lambda x, inplace=False: torch.nn.functional.softplus(x, beta=4))
    assert_accurate("resnet")


def assert_accurate(name):
    """Training amplifies rounding by chance, so all three take each step from the same state: the compiled run's."""
    ours, theirs, exact = build(name), build(name), in_float64(build(name))
    step = stepjit.jit(ours.step, ours.model, ours.optimizer, strict=True)
    compiles, errors = [stepjit.stats().compiles], []
    for turn in range(STEPS):
        compiles.append(stepjit.stats().compiles)
        if turn % 3:
            step(*ours.batch)
            continue
        for other in (theirs, exact):
            other.model.load_state_dict(ours.model.state_dict())
            other.optimizer.load_state_dict(copy.deepcopy(ours.optimizer.state_dict()))
        losses = step(*ours.batch), theirs.step(*theirs.batch), exact.step(*exact.batch)
        our_loss, their_loss, exact_loss = map(float, losses)
        assert our_loss == pytest.approx(exact_loss, rel=2e-5, abs=2 * abs(their_loss - exact_loss))
        for values in (gradients, lambda work: list(work.model.state_dict().values())):
            errors.append([distance(values(work), values(exact)) for work in (ours, theirs)])
    ratios = [(e[:, 0] / e[:, 1]).median().item() for e in torch.tensor(errors).view(-1, 2, 2).unbind(1)]
    print(f"{name}: our error over eager's is {ratios[0]:.2f} in gradients and {ratios[1]:.2f} in parameters")
    assert max(ratios) <= 2
    assert compiles[0] < compiles[3] == stepjit.stats().compiles, "the third call is in the steady state"


@pytest.mark.parametrize("name", ["gpt2", "bert", "nn_lstm", "encoder", "unet"])
def test_dropout_gives_eager_modes_loss_curve(name):
    def curve(jit):
        work = build(name, dropout=0.1)
        step = jit(work.step, work.model, work.optimizer, strict=True)
        return torch.stack([step(*work.batch) for _ in range(5)]), torch.get_rng_state()

    compiles = stepjit.stats().compiles
    torch.testing.assert_close(curve(stepjit.jit), curve(eager), rtol=1e-4, atol=0)
    assert stepjit.stats().compiles > compiles
