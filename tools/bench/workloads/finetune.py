"""Fine-tunes two pretrained models under `python` and `python -m stepjit`, with their own dropout.

The text is the paragraphs of Python's language reference, as `help` shows them. It reports the time of training, the
longest step, the peak memory, and the largest gap between the two loss curves. The models come from the Hugging Face
hub.
"""

import itertools
import json
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from pydoc_data.topics import topics

import peft
import torch
import transformers

STEPS = 40
SUBJECTS = ("compound", "specialnames", "string-methods", "types")


def paragraphs() -> list[tuple[str, int]]:
    texts = [(" ".join(it.split()), label) for label, name in enumerate(SUBJECTS) for it in topics[name].split("\n\n")]
    texts = [pair for pair in texts if len(pair[0]) > 80]
    random.Random(0).shuffle(texts)
    return texts


class Clock(transformers.TrainerCallback):
    """Notes when training starts, and when each step ends."""

    def __init__(self) -> None:
        self.times = [time.perf_counter()]

    def on_step_end(self, *args: object, **kwargs: object) -> None:
        self.times.append(time.perf_counter())


def distilbert() -> tuple[list[float], Clock]:
    name = "distilbert/distilbert-base-uncased"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name, num_labels=len(SUBJECTS))
    rows = [{**tokenizer(text, truncation=True, max_length=128), "label": label} for text, label in paragraphs()]
    with tempfile.TemporaryDirectory() as folder:
        settings = transformers.TrainingArguments(
            folder, use_cpu=True, max_steps=STEPS, logging_steps=1, save_strategy="no", report_to=[], disable_tqdm=True
        )
        trainer = transformers.Trainer(model, settings, train_dataset=rows, processing_class=tokenizer)
        trainer.add_callback(clock := Clock())
        trainer.train()
    return [line["loss"] for line in trainer.state.log_history if "loss" in line], clock


def smollm2() -> tuple[list[float], Clock]:
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    base = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    model = peft.get_peft_model(base, peft.LoraConfig(task_type="CAUSAL_LM", r=8, lora_dropout=0.05)).train()
    rows = [tokenizer(text, truncation=True, max_length=128) for text, _ in paragraphs()[: 4 * STEPS]]
    collate = transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False)
    optimizer = torch.optim.AdamW([it for it in model.parameters() if it.requires_grad], lr=2e-4)
    losses, clock = [], Clock()
    for batch in torch.utils.data.DataLoader(rows, 4, collate_fn=collate):
        loss = model(**batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
        clock.on_step_end()
    return losses, clock


TASKS = {"distilbert": distilbert, "smollm2": smollm2}


def compare(task: str) -> None:
    commands = ([sys.executable, "-B", *launcher, __file__, "--run", task] for launcher in ([], ["-m", "stepjit"]))
    os.environ["STEPJIT_CACHE_DIR"] = ""
    eager, ours = (json.loads(subprocess.check_output(command).splitlines()[-1]) for command in commands)
    gap = max(abs(a - b) for a, b in zip(eager["losses"], ours["losses"], strict=True))
    figures = (
        f"{sum(it['steps']):.1f} s (at most {max(it['steps']):.1f} a step) and {it['memory']:.0f} MiB"
        for it in (eager, ours)
    )
    print(f"{task}: eager {next(figures)}, stepjit {next(figures)}; the losses are within {gap:.1e}", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--run"]:
        torch.manual_seed(0)
        losses, clock = TASKS[sys.argv[2]]()
        steps = [end - start for start, end in itertools.pairwise(clock.times)]
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(json.dumps({"losses": losses, "steps": steps, "memory": memory}))
    else:
        for task in sys.argv[1:] or TASKS:
            compare(task)
