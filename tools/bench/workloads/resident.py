"""The peak resident memory of a process that trains DistilBERT on batches of varied lengths, compiled and eager."""

import random
import resource
import subprocess
import sys

import torch
import transformers

STEPS, ROWS, LENGTHS = 12, 16, range(40, 128, 8)


def train(engine: str) -> None:
    torch.manual_seed(0)
    config = transformers.DistilBertConfig()
    model = transformers.DistilBertForSequenceClassification(config)
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-5)

    def step(ids: torch.Tensor, mask: torch.Tensor, labels: torch.Tensor) -> float:
        optimizer.zero_grad()
        loss = model(ids, mask, labels=labels).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return float(loss.item())

    if engine == "stepjit":
        import stepjit

        step = stepjit.jit(step)
    for length in random.Random(0).choices(LENGTHS, k=STEPS):
        mask = (torch.arange(length) < torch.linspace(length, length // 4, ROWS)[:, None]).long()
        loss = step(torch.randint(config.vocab_size, mask.shape) * mask, mask, torch.randint(2, (ROWS,)))
    print(f"{engine}: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MiB, last loss {loss:.4f}")


if __name__ == "__main__":
    if sys.argv[1:]:
        train(sys.argv[1])
    else:
        for engine in ("eager", "stepjit"):
            subprocess.run([sys.executable, "-B", __file__, engine], check=True)
