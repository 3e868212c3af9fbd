"""What a storm has measured, with the keys of `stepjit stress --json`."""

import dataclasses
import json
import math
import os
from collections.abc import Sequence
from pathlib import Path


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class StressReport:
    """What `Step.stress` gives. Print it, or read its fields."""

    calls: int
    threads: int
    hit_rate: float
    """The share of the calls that compiled nothing."""
    compiles: int
    compiles_by_reason: dict[str, int]
    """By what the storm had just changed."""
    evictions: int
    fallbacks: dict[str, int]
    """As in `Stats`."""
    refused: int
    """The calls that raised in eager mode too."""
    ill_conditioned: int
    """The calls that agreed only within what rounding can do to them."""
    mismatches: int
    first_mismatch: str | None
    program: str | None
    """Python that repeats the first mismatch, shrunk."""
    compile_seconds: dict[str, float]
    """The `median` and the `p99`."""
    call_seconds: dict[str, float]
    """The same, of the calls that compiled nothing."""
    memory: list[dict[str, int]]
    """Readings of `rss_bytes` and `mappings`, each after so many `calls`."""
    rss_growth_bytes: int
    mapping_growth: int

    def json(self) -> str:
        return json.dumps(dataclasses.asdict(self), indent=2)

    def __repr__(self) -> str:
        hits, compiles = self.call_seconds, self.compile_seconds
        lines = [
            f"calls       {self.calls} on {self.threads} threads: {self.hit_rate:.1%} hits, "
            f"{self.refused} refused by both sides, {self.ill_conditioned} ill-conditioned",
            f"  a hit     median {1e6 * hits['median']:.2f} us, 99th percentile {1e6 * hits['p99']:.2f} us",
            f"compiles    {self.compiles}, and {self.evictions} evictions",
            f"  each      median {1e3 * compiles['median']:.1f} ms, 99th percentile {1e3 * compiles['p99']:.1f} ms",
            *(f"  {count:<9} {reason}" for reason, count in self.compiles_by_reason.items()),
            f"fallbacks   {sum(self.fallbacks.values())}",
            *(f"  {count:<9} {name}" for name, count in self.fallbacks.items()),
            f"memory      {1e-6 * self.rss_growth_bytes:+.1f} MB and {self.mapping_growth:+} mappings "
            "since the first reading",
            *(f"  {it['calls']:<9} {1e-6 * it['rss_bytes']:.1f} MB, {it['mappings']} mappings" for it in self.memory),
            f"mismatches  {self.mismatches}",
        ]
        if self.first_mismatch:
            lines += [f"  the first is {self.first_mismatch}", "", f"{self.program}"]
        return "\n".join(lines)


def percentiles(seconds: Sequence[float]) -> dict[str, float]:
    ordered = sorted(seconds) or [0.0]
    return {name: ordered[math.ceil(share * len(ordered)) - 1] for name, share in (("median", 0.5), ("p99", 0.99))}


def footprint(calls: int) -> dict[str, int]:
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    mappings = Path("/proc/self/maps").read_bytes().count(b"\n")
    return {"calls": calls, "rss_bytes": pages * os.sysconf("SC_PAGESIZE"), "mappings": mappings}
