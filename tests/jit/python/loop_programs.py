"""Training steps with Python loops, put together at random from the usual ways of writing one."""

import random
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import nn

FEATURES, WIDTH, CLASSES = 5, 6, 3

CHOICES = {
    "cell": ["concatenated", "matrices", "lstm", "gru", "two_layers", "two_loops", "skip"],
    "source": ["index", "iterate", "batch_first", "narrow", "backwards", "list", "projected", "embedded", "tokens"],
    "extra": ["none", "none", "dropout", "schedule", "gate"],
    "loss": ["summed", "in_place", "stacked", "concatenated", "listed", "last", "labels"],
    "ending": ["update", "update", "read_first", "keep_outputs", "truncated"],
}


@dataclass(frozen=True)
class Style:
    cell: str = "concatenated"
    source: str = "index"
    extra: str = "none"
    loss: str = "summed"
    ending: str = "update"

    @classmethod
    def of_seed(cls, seed):
        chance = random.Random(seed)
        return cls(**{name: chance.choice(options) for name, options in CHOICES.items()})


class Recurrence(nn.Module):
    def __init__(self, style):
        super().__init__()
        self.style = style
        self.joint, self.head = nn.Linear(FEATURES + WIDTH, WIDTH), nn.Linear(WIDTH, CLASSES)
        self.w, self.u = (nn.Parameter(torch.randn(rows, WIDTH) * 0.3) for rows in (FEATURES, WIDTH))
        self.lstm, self.gru = nn.LSTMCell(FEATURES, WIDTH), nn.GRUCell(FEATURES, WIDTH)
        self.upper = nn.ModuleList([nn.GRUCell(WIDTH, WIDTH) for _ in range(2)])
        self.projection, self.embedding = nn.Linear(FEATURES, FEATURES), nn.Embedding(7, FEATURES)

    def example(self, length, rows=4):
        x = torch.randn(length, rows, FEATURES)
        if self.style.source in ("embedded", "tokens"):
            x = torch.randint(7, (length, rows))
        elif self.style.source in ("batch_first", "narrow"):
            x = x.transpose(0, 1).contiguous()
        elif self.style.source == "list":
            x = [it.clone() for it in x]
        is_labelled = self.style.loss == "labels"
        return x, torch.randint(CLASSES, (length, rows)) if is_labelled else torch.randn(length, rows, CLASSES)

    def inputs(self, x, length):
        source = self.style.source
        x = self.projection(x) if source == "projected" else self.embedding(x) if source == "embedded" else x
        if source in ("iterate", "list"):
            yield from x
            return
        for t in range(length):
            if source == "batch_first":
                yield x[:, t]
            elif source == "narrow":
                yield x[:, t : t + 1].squeeze(1)
            else:
                yield self.embedding(x[t]) if source == "tokens" else x[length - 1 - t if source == "backwards" else t]

    def turn(self, x, state):
        cell, (h, other) = self.style.cell, state
        if cell == "concatenated":
            return self.joint(torch.cat([x, h], 1)).tanh(), other
        if cell == "lstm":
            return self.lstm(x, state)
        if cell == "two_layers":
            other = self.upper[0](self.gru(x, h), other)
            return self.upper[1](other, h), other
        if cell == "skip":
            return torch.tanh(x @ self.w + other @ self.u + 0.1 * h), h
        return (self.gru(x, h) if cell == "gru" else torch.tanh(x @ self.w + h @ self.u)), other

    def states(self, x, length, rows):
        style, state = self.style, (torch.zeros(rows, WIDTH), torch.zeros(rows, WIDTH))
        for t, item in enumerate(self.inputs(x, length)):
            if style.ending == "truncated" and t == length - 3:
                state = state[0].detach(), state[1].detach()
            if style.extra == "dropout":
                item = F.dropout(item, 0.25)
            elif style.extra == "schedule":
                item = item * 0.99**t
            h, other = self.turn(item, state)
            state = (h * item.sum(1, keepdim=True).sigmoid() if style.extra == "gate" else h), other
            yield state[0]

    def second_layer(self, states):
        h = None
        for item in list(states):
            h = self.upper[0](item, h)
            yield h

    def forward(self, x, y):
        """Gives the loss, and the states that it has kept."""
        kind, kept, loss = self.style.loss, [], 0
        states = self.states(x, *y.shape[:2])
        for t, h in enumerate(self.second_layer(states) if self.style.cell == "two_loops" else states):
            if kind == "summed":
                loss = loss + (self.head(h) - y[t]).square().mean()
            elif kind == "in_place":
                loss += F.mse_loss(self.head(h), y[t])
            elif kind == "labels":
                loss = loss + F.cross_entropy(self.head(h), y[t])
            elif kind == "listed":
                kept.append(F.mse_loss(self.head(h), y[t]))
            elif kind != "last":
                kept.append(h)
        if kind == "stacked":
            return F.mse_loss(self.head(torch.stack(kept)), y), kept
        if kind == "concatenated":
            return F.mse_loss(self.head(torch.cat([it.unsqueeze(1) for it in kept], 1)), y.transpose(0, 1)), kept
        if kind == "listed":
            return torch.stack(kept).mean(), kept
        if kind == "last":
            return F.mse_loss(self.head(h), y[-1]), [h]
        loss /= len(y)
        return loss, [h]


def training(model, optimizer):
    def step(x, y):
        optimizer.zero_grad()
        loss, kept = model(x, y)
        kept = [it.detach() for it in kept] if model.style.ending == "keep_outputs" else None
        seen = loss.item() if model.style.ending == "read_first" else None
        loss.backward()
        optimizer.step()
        return loss.detach(), seen, kept

    return step
