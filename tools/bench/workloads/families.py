"""More kinds of published model.

They are an encoder-decoder, a masked language model, a vision transformer, a depthwise-separable network and a U-Net.
"""

import torch
import torch.nn.functional as F
import transformers
from models import IGNORED, images, sentences, with_own_loss
from torch import Tensor, nn
from workloads import Workload, seeded


def t5_small() -> Workload:
    config = transformers.T5Config(decoder_start_token_id=0, use_cache=False)
    summaries, is_counted = sentences(8, 32, config.vocab_size)
    batch = (*sentences(8, 96, config.vocab_size), summaries.where(is_counted.bool(), IGNORED))
    return with_own_loss(transformers.T5ForConditionalGeneration(config), batch)


def masked_bert() -> Workload:
    """BERT-small, with 15% of the tokens to predict."""
    config = transformers.BertConfig(
        num_hidden_layers=4, hidden_size=512, intermediate_size=2048, num_attention_heads=8
    )
    tokens, mask = sentences(8, 128, config.vocab_size)
    is_hidden = mask.bool() & (torch.rand(mask.shape) < 0.15)
    batch = tokens.masked_fill(is_hidden, 4), mask, tokens.where(is_hidden, IGNORED)
    return with_own_loss(transformers.BertForMaskedLM(config), batch)


def deit_tiny() -> Workload:
    config = transformers.ViTConfig(hidden_size=192, intermediate_size=768, num_attention_heads=3, num_labels=37)
    return with_own_loss(transformers.ViTForImageClassification(config), images())


def efficientnet_b0() -> Workload:
    config = transformers.EfficientNetConfig(
        image_size=224, width_coefficient=1.0, depth_coefficient=1.0, hidden_dim=1280, dropout_rate=0.2, num_labels=37
    )
    return with_own_loss(transformers.EfficientNetForImageClassification(config), images())


def convolutions(inputs: int, outputs: int) -> nn.Module:
    layers = [(nn.Conv2d(it, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()) for it in (inputs, outputs)]
    return nn.Sequential(*layers[0], *layers[1])


class UNet(nn.Module):
    def __init__(self, inputs: int, width: int, depth: int) -> None:
        super().__init__()
        self.down = convolutions(inputs, width)
        self.inner = UNet(width, 2 * width, depth - 1) if depth > 1 else convolutions(width, 2 * width)
        self.enlarge = nn.ConvTranspose2d(2 * width, width, 2, 2)
        self.up = convolutions(2 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        x = self.down(x)
        return self.up(torch.cat([x, self.enlarge(self.inner(F.max_pool2d(x, 2)))], 1))


def unet() -> Workload:
    model = nn.Sequential(UNet(3, 32, 4), nn.Conv2d(32, 3, 1))
    batch = torch.randn(4, 3, 128, 128), torch.randint(3, (4, 128, 128))
    return Workload(model, torch.optim.Adam(model.parameters(), 1e-4), lambda x, y: F.cross_entropy(model(x), y), batch)


WORKLOADS = {build.__name__: seeded(build) for build in (t5_small, masked_bert, deit_tiny, efficientnet_b0, unet)}
