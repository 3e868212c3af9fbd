"""The comparison's results, as Markdown tables and as a chart."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass, field

# Of matrix products and convolutions in one step; gpt's leaves out attention.
MATRIX_GFLOP = {"ppo": 0.004, "mlp": 0.31, "lstm": 0.53, "recsys": 0.16, "resnet": 9.4, "gpt": 25.8}


@dataclass
class Result:
    first: float  # seconds for the first steps
    step: float
    losses: list[float] = field(default_factory=list, repr=False)
    memory: float = 0  # the most that was resident, in MiB


@dataclass
class Row:
    name: str
    results: dict[str, Result] = field(default_factory=dict)
    peak: float = 0  # GFLOP/s

    def speedup(self) -> float | None:
        """Over the fastest peer."""
        peers = [result.step for engine, result in self.results.items() if engine != "stepjit"]
        return min(peers) / self.results["stepjit"].step if peers and "stepjit" in self.results else None

    def share_of_peak(self) -> str:
        if not (self.peak and self.name in MATRIX_GFLOP and "stepjit" in self.results):
            return "-"
        return f"{MATRIX_GFLOP[self.name] / self.results['stepjit'].step / self.peak:.0%} of {self.peak:.0f}"


def _rounded(figure: float) -> str:
    return f"{figure:.3g}" if figure < 999 else f"{figure:,.0f}"


def _markdown(heading: list[str], lines: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [heading, ["---"] * len(heading), *lines])


def table(rows: list[Row], engines: list[str], first_steps: int) -> str:
    def cells(row: Row, figure: Callable[[Result], float]) -> list[str]:
        return [row.name, *(_rounded(figure(row.results[e])) if e in row.results else "-" for e in engines)]

    ratios = [row.speedup() for row in rows]
    steps = [
        [*cells(row, lambda result: 1e3 * result.step), f"{ratio:.2f}x" if ratio else "-", row.share_of_peak()]
        for row, ratio in zip(rows, ratios, strict=True)
    ]
    parts = [_markdown(["Step, ms", *engines, "Over the fastest peer", "Share of peak GFLOP/s"], steps)]
    if any(ratios):
        parts.append(f"The geometric mean of the ratios is {statistics.geometric_mean(filter(None, ratios)):.2f}x.")
    firsts = [cells(row, lambda result: result.first) for row in rows]
    parts.append(_markdown([f"First {first_steps} steps, s", *engines], firsts))
    if all(result.memory for row in rows for result in row.results.values()):
        peaks = [cells(row, lambda result: result.memory / 1024) for row in rows]
        parts.append(_markdown(["Peak memory, GiB", *engines], peaks))
    return "\n\n".join(parts)


def chart(ratios: dict[str, float], title: str) -> str:
    left, top, pitch = 20 + 8 * max(map(len, ratios), default=0), 36, 26
    unit = (520 - left) / max([1, *ratios.values()])
    bottom = top + pitch * len(ratios)
    shapes = [f'<text x="10" y="20">{title}</text>']
    for index, (name, ratio) in enumerate(ratios.items()):
        y = top + pitch * index
        shapes += [
            f'<text x="{left - 8}" y="{y + 14}" text-anchor="end">{name}</text>',
            f'<rect x="{left}" y="{y}" width="{unit * ratio:.0f}" height="19" fill="#3572a5"/>',
            f'<text x="{left + unit * max(ratio, 1) + 6:.0f}" y="{y + 14}">{ratio:.2f}x</text>',
        ]
    shapes.append(f'<path d="M{left + unit:.0f} {top - 5}V{bottom}" stroke="black" stroke-dasharray="3"/>')
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" width="590" height="{bottom + 8}" font-family="sans-serif">'
    return "\n".join([opening, '<rect width="100%" height="100%" fill="white"/>', *shapes, "</svg>\n"])
