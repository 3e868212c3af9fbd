"""Makes a small random program from a seed: a step, its state, and a loop that calls it and changes things.

A program is Python source that needs two names, `jit` and `observe`. It passes all that it can see to `observe` after
each call. Most changes come late, after at least four equal calls.
"""

import dataclasses
import random
import re
import textwrap
from typing import NamedTuple

from program_parts import BAD_INDICES, CHANGES, DEFINITIONS, EFFECTS, HOLES, INDIRECT, PURE, STATE, TRAINING, USES

# The statements of each style. A step with no effects may be skipped, and one of plain calls may be followed.
STYLES = {"pure": [PURE], "plain": [PURE, EFFECTS], "mixed": [PURE, EFFECTS, INDIRECT]}
KINDS = sorted({*PURE, *EFFECTS, *INDIRECT, *TRAINING, *USES, "change", "bad_index"})
IMPURE_UPDATES = re.compile(r"scheduler|\] = |\.item\(")
EQUAL_CALLS = 4
ROWS = ("3", "3", "3", "2 + call * 3 % 7")

TEMPLATE = """\
import copy, math, random
from concurrent.futures import ThreadPoolExecutor
import numpy as np, torch, torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

torch.manual_seed({seed})
f64, data = torch.float64, torch.Generator().manual_seed({seed} + 1)
def uniform(*shape):
    return torch.rand(shape, dtype=f64, generator=data) * 2 - 1
def batch(rows):
    return uniform(rows, 4), uniform(rows, 4), torch.randint(4, (rows,), generator=data)
{definitions}

@jit
def step(x, y, labels, rate, column):
{body}

for call in range({calls}):
    (x, y, labels), rate, column = batch({rows}), 0.5, 1
{before}
    try:
        result = step(x, y, labels, rate, column)
{after}
    except Exception as error:
        result = error.with_traceback(None)
    observe(dict(result=result, x=x, y=y, generator=torch.default_generator{state}))
"""


class Statement(NamedTuple):
    place: str  # "body" of the step, or "before" or "after" its call
    kind: str
    text: str


def uses(text, name):
    return re.search(rf"(?<![\w.]){name}\b", text) is not None


@dataclasses.dataclass(frozen=True)
class Program:
    seed: int
    style: str
    calls: int
    definitions: dict[str, str]
    start: str
    statements: tuple[Statement, ...]
    rows: str = "3"

    def text(self, place):
        return "\n".join(statement.text for statement in self.statements if statement.place == place)

    def source(self):
        body = f"{self.start}\n{self.text('body')}"
        if assigned := sorted(set(re.findall(r"^(count|scale|array) [+*]=", body, re.MULTILINE))):
            body = f"global {', '.join(assigned)}\n{body}"
        text, needed = "\n".join([body, self.text("before"), self.text("after")]), []
        for name, definition in reversed(self.definitions.items()):
            if uses(text, name):
                needed.insert(0, name)
                text += f"\n{definition}"
        source = TEMPLATE.format(
            seed=self.seed,
            calls=self.calls,
            rows=self.rows,
            definitions="\n".join(self.definitions[name] for name in needed),
            body=textwrap.indent(body, " " * 4),
            before=textwrap.indent(self.text("before"), " " * 4),
            after=textwrap.indent(self.text("after"), " " * 8),
            state="".join(f", {name}={name}" for name in needed if name in STATE),
        )
        return re.sub(r"\n\n+(?= )", "\n", source)

    def without(self, index):
        return dataclasses.replace(self, statements=self.statements[:index] + self.statements[index + 1 :])


class Writer:
    """Draws the parts of one program."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.style = self.random.choice(list(STYLES))
        self.calls = self.random.randint(EQUAL_CALLS + 2, 10)

    def late(self):
        return self.random.randint(EQUAL_CALLS, self.calls - 2)

    def fill(self, choices, **given):
        """One of the choices, in which a hole that occurs twice is filled with the same."""
        given |= {name: self.random.choice("abcc") for name in "tuv"} | {"late": str(self.late())}

        def filling(match):
            if match[1] not in given:
                given[match[1]] = self.random.choice(HOLES[match[1]])
            return given[match[1]]

        text, count = self.random.choice(choices), 1
        while count:
            text, count = re.subn(r"\{(\w+)\}", filling, text)
        return text

    def work(self, least, most):
        """Half of it comes from the table that sets the style apart."""
        tables = STYLES[self.style]
        for _ in range(self.random.randint(least, most)):
            table = tables[-1] if self.random.random() < 0.5 else self.random.choice(tables[:-1] or tables)
            kind = self.random.choice(list(table))
            yield Statement("body", kind, self.fill(table[kind]))

    def training(self):
        for kind, chance in {"zero_grad": 0.8, "backward": 1, "clip": 0.15, "update": 0.85}.items():
            choices = [text for text in TRAINING[kind] if self.style != "pure" or not IMPURE_UPDATES.search(text)]
            if self.random.random() < chance:
                yield Statement("body", kind, self.fill(choices))
        if self.random.random() < 0.3:
            yield Statement("body", "view", "a, b, c, s = a.detach(), b.detach(), c.detach(), s.detach()")
            yield from self.work(1, 2)

    def sometimes(self, text, conditions=("call == {late}", "call >= {late}", "call >= {late}", "call % 2", "True")):
        return f"if {self.fill(conditions)}:\n{textwrap.indent(text, ' ' * 4)}"

    def changes(self, body):
        names = [name for name in CHANGES if uses(body, name)]
        for _ in range(self.random.randint(0, 3)):
            yield Statement("before", "change", self.sometimes(self.fill(CHANGES[self.random.choice(names)])))
        if uses(body, "flag"):
            yield Statement("before", "change", self.sometimes(self.fill(CHANGES["flag"]), ["call >= {late}"]))
        for name, choices in BAD_INDICES.items():
            if uses(body, name) and self.random.random() < 0.15:
                yield Statement("before", "bad_index", self.sometimes(self.fill(choices), ["call == {late}"]))

    def ending(self, trains):
        if self.random.random() < (0.85 if trains else 0.5):
            yield Statement("body", "result", self.fill(["return {result}"]))
            return
        yield Statement("body", "result", "return a, b, c, s")
        kind = self.random.choice(["keep", "overwrite"] + ["differentiate"] * (0 if trains else 4))
        yield Statement("after", kind, self.sometimes(self.fill(USES[kind])))

    def definitions(self, text):
        parameters = ", ".join(name for name in ("w", "bias", "table") if uses(text, name))
        if uses(text, "model"):
            parameters = f"*model.parameters(), {parameters}".rstrip(", ")
        return {name: self.fill([source], parameters=parameters) for name, source in DEFINITIONS.items()}


def generate(seed, without=()):
    """`without` names kinds of statement to leave out. The rest of the program stays the same."""
    writer = Writer(seed)
    start = writer.fill(["a, b, c, s = x, y, {first}, x.new_zeros(())"])
    trains = writer.random.random() < 0.55
    statements = [*writer.work(1, 5), *(writer.training() if trains else ()), *writer.ending(trains)]
    body = "\n".join([start, *(statement.text for statement in statements)])
    statements += writer.changes(body)
    chosen = tuple(statement for statement in statements if statement.kind not in without)
    definitions, rows = writer.definitions(body), writer.random.choice(ROWS)
    return Program(seed, writer.style, writer.calls, definitions, start, chosen, rows)


def watched(seed, without=()):
    """For a watcher, which needs more calls to come to a path, and has no end of a step at which a bad index is due."""
    program = generate(seed, (*without, "bad_index"))
    source = {"call ==": "call - 5 ==", "call >=": "call - 5 >="}
    statements = [
        it._replace(text=re.sub("call [=>]=", lambda match: source[match[0]], it.text)) for it in program.statements
    ]
    return dataclasses.replace(program, calls=program.calls + 5, statements=tuple(statements))
