"""Fine-tunes a published GPT-2 with the program in C and in PyTorch's eager mode, and compares the two.

Both leave dropout out, since their random numbers differ.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor
from transformers import AutoTokenizer, GPT2LMHeadModel
from transformers.utils import cached_file

BATCH, LENGTH, TOLERANCE = 2, 64, 1e-4
PROMPT = "The step is compiled"


def run_in_c(program: str, weights: str, batches: Tensor, prompt: Tensor) -> tuple[list[float], list[int]]:
    with tempfile.NamedTemporaryFile(suffix=".safetensors") as tokens:
        save_file({"batches": batches, "prompt": prompt}, tokens.name)
        out = subprocess.run([program, weights, tokens.name], stdout=subprocess.PIPE, text=True, check=True).stdout
    print(out)
    return [float(it) for it in re.findall(r"loss (\S+)", out)], [int(it) for it in out.split("tokens:")[1].split()]


def run_eagerly(name: str, batches: Tensor, prompt: Tensor, count: int) -> tuple[list[float], list[int]]:
    model = GPT2LMHeadModel.from_pretrained(name).eval()
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5)
    losses = []
    for batch in batches:
        optimizer.zero_grad()
        loss = model(batch, labels=batch).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        losses.append(loss.item())
    with torch.no_grad():
        for _ in range(count):
            prompt = torch.cat([prompt, model(prompt, logits_to_keep=1).logits.argmax(2)], 1)
    return losses, prompt[0, -count:].tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the built gpt2_finetune")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name on Hugging Face's hub, or a folder")
    parser.add_argument("--text", type=Path, default=Path(__file__).parents[3] / "docs/architecture.md")
    parser.add_argument("--steps", type=int, default=10)
    options = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(options.model)
    tokens = tokenizer(options.text.read_text("utf-8"), return_tensors="pt", verbose=False).input_ids[0]
    needed = options.steps * BATCH * LENGTH
    if not 0 < needed <= len(tokens):
        parser.error(f"{options.text} has tokens for 1 to {len(tokens) // (BATCH * LENGTH)} steps")
    batches, prompt = tokens[:needed].view(-1, BATCH, LENGTH), tokenizer(PROMPT, return_tensors="pt").input_ids

    losses, new = run_in_c(options.program, cached_file(options.model, "model.safetensors"), batches, prompt)
    eager_losses, eager_new = run_eagerly(options.model, batches, prompt, len(new))
    differences = [abs(own / eager - 1) for own, eager in zip(losses, eager_losses, strict=True)]
    print("| Step | Loss in C | In eager mode | Relative difference |")
    for step, row in enumerate(zip(losses, eager_losses, differences, strict=True), 1):
        print("| {} | {:.6f} | {:.6f} | {:.1e} |".format(step, *row))
    print(f"in C:  {PROMPT + tokenizer.decode(new)!r}\neager: {PROMPT + tokenizer.decode(eager_new)!r}")
    if not all(it <= TOLERANCE for it in differences) or new != eager_new:
        sys.exit("the two differ")


if __name__ == "__main__":
    main()
