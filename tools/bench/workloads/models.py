"""Published architectures at their published sizes, with random weights, as people fine-tune them.

Sentences are padded to the longest of their batch, and dropout is left on.
"""

import torch
import torch.nn.functional as F
import transformers
from torch import Tensor, nn
from workloads import Workload, seeded

IGNORED = -100


def sentences(count: int, longest: int, words: int) -> tuple[Tensor, Tensor]:
    """Tokens and their attention mask. The lengths are spread evenly down to a quarter of the longest."""
    lengths = torch.linspace(longest, longest // 4, count).long()
    mask = torch.arange(longest).lt(lengths[torch.randperm(count), None]).long()
    return mask * torch.randint(5, words, mask.shape), mask


def images() -> tuple[Tensor, Tensor]:
    return torch.randn(16, 3, 224, 224), torch.randint(37, (16,))


def with_own_loss(model: nn.Module, batch: tuple[Tensor, ...], clip: float | None = 1.0) -> Workload:
    """The batch ends with the labels."""
    optimizer = torch.optim.AdamW(filter(lambda p: p.requires_grad, model.parameters()), lr=2e-5)
    return Workload(model, optimizer, lambda *args: model(*args[:-1], labels=args[-1]).loss, batch, clip)


def distilbert() -> Workload:
    config = transformers.DistilBertConfig()
    model = transformers.DistilBertForSequenceClassification(config)
    return with_own_loss(model, (*sentences(16, 57, config.vocab_size), torch.randint(2, (16,))))


def minilm() -> Workload:
    """Each query should be nearest to its own passage, by the cosine of their mean token vectors."""
    config = transformers.BertConfig(
        num_hidden_layers=6, hidden_size=384, intermediate_size=1536, num_attention_heads=12
    )
    encoder = transformers.BertModel(config, add_pooling_layer=False)

    def direction(tokens: Tensor, mask: Tensor) -> Tensor:
        weights = mask.unsqueeze(2)
        return F.normalize((encoder(tokens, mask).last_hidden_state * weights).sum(1) / weights.sum(1))

    def contrast(*texts: Tensor) -> Tensor:
        cosines = direction(*texts[:2]) @ direction(*texts[2:]).T
        return F.cross_entropy(20 * cosines, torch.arange(cosines.size(0)))

    batch = sentences(16, 21, config.vocab_size) + sentences(16, 46, config.vocab_size)
    return Workload(encoder, torch.optim.AdamW(encoder.parameters(), lr=2e-5), contrast, batch, 1.0)


class LowRankUpdate(nn.Module):
    def __init__(self, frozen: nn.Linear) -> None:
        super().__init__()
        self.frozen = frozen
        self.update = nn.Sequential(nn.Linear(frozen.in_features, 8, False), nn.Linear(8, frozen.out_features, False))
        nn.init.zeros_(self.update[1].weight)

    def forward(self, x: Tensor) -> Tensor:
        return self.frozen(x) + 2 * self.update(x)


def lora() -> Workload:
    """SmolLM2-135M with adapters on its queries and values. The first third of each text is a prompt."""
    config = transformers.LlamaConfig(
        num_hidden_layers=30,
        hidden_size=576,
        intermediate_size=1536,
        num_attention_heads=9,
        num_key_value_heads=3,
        vocab_size=49152,
        tie_word_embeddings=True,
        use_cache=False,
    )
    model = transformers.LlamaForCausalLM(config).requires_grad_(False)
    for layer in model.model.layers:
        for name in ("q_proj", "v_proj"):
            setattr(layer.self_attn, name, LowRankUpdate(getattr(layer.self_attn, name)))
    tokens, mask = sentences(4, 121, config.vocab_size)
    is_answer = mask.bool() & (mask.cumsum(1) > mask.sum(1, keepdim=True) // 3)
    return with_own_loss(model, (tokens, mask, tokens.where(is_answer, IGNORED)))


def distilgpt2() -> Workload:
    """Packed text, so nothing is padded."""
    config = transformers.GPT2Config(n_layer=6, use_cache=False)
    model = transformers.GPT2LMHeadModel(config)
    tokens = torch.randint(config.vocab_size, (4, 128))
    return with_own_loss(model, (tokens, tokens.clone()))


def resnet18() -> Workload:
    config = transformers.ResNetConfig(
        layer_type="basic", hidden_sizes=[64, 128, 256, 512], depths=[2, 2, 2, 2], num_labels=37
    )
    work = with_own_loss(transformers.ResNetForImageClassification(config), images(), clip=None)
    work.optimizer = torch.optim.SGD(work.model.parameters(), lr=1e-3, momentum=0.9, weight_decay=1e-4)
    return work


def convnext() -> Workload:
    """The "atto" sizes."""
    config = transformers.ConvNextConfig(hidden_sizes=[40, 80, 160, 320], depths=[2, 2, 6, 2], num_labels=37)
    return with_own_loss(transformers.ConvNextForImageClassification(config), images(), clip=None)


WORKLOADS = {build.__name__: seeded(build) for build in (distilbert, minilm, lora, distilgpt2, resnet18, convnext)}
