"""What skipping rows costs a batch that has next to nothing to skip, against a step compiled without that pass.

usage: python skipping.py [NAME ...]
"""

import os
import sys
from collections.abc import Callable
from functools import partial

import stepjit
import torch
import transformers
from models import with_own_loss
from timing import fastest
from workloads import WORKLOADS, Workload


def tagger(width: int, batch: int, length: int) -> Workload:
    """One token is padding, since the library drops a mask that hides nothing."""
    config = transformers.BertConfig(
        vocab_size=2000,
        num_hidden_layers=2,
        hidden_size=width,
        intermediate_size=4 * width,
        num_attention_heads=width // 64,
    )
    tokens = torch.randint(config.vocab_size, (batch, length))
    mask = torch.ones_like(tokens)
    mask[0, -1] = 0
    return with_own_loss(transformers.BertForTokenClassification(config), (tokens, mask, tokens % 2))


STEPS: dict[str, Callable[[], Workload]] = {
    "gpt": WORKLOADS["gpt"],
    "bert_128": partial(tagger, 128, 16, 64),
    "bert_384": partial(tagger, 384, 16, 46),
    "bert_768": partial(tagger, 768, 8, 64),
}


def compiled(work: Workload, disabled: str) -> Callable[[], object]:
    os.environ["STEPJIT_DISABLE"] = disabled
    step = stepjit.jit(work.step, work.model, work.optimizer)
    for _ in range(5):
        step(*work.batch)
    if ("masked_product" in step.explain(profile=True)) == bool(disabled):
        sys.exit("the two steps do not differ in their products")
    return partial(step, *work.batch)


def main() -> None:
    for name in sys.argv[1:] or STEPS:
        masked, plain = fastest([compiled(STEPS[name](), disabled) for disabled in ("", "skip_rows")], trials=25)
        print(f"{name}: {masked / plain - 1:+.1%} on {1e3 * plain:.3g} ms", flush=True)


if __name__ == "__main__":
    main()
