"""What the benchmarks time with. A machine's speed drifts, so what is compared is timed in alternation."""

import time
from collections.abc import Callable, Sequence


def fastest(subjects: Sequence[Callable[[], object]], trials: int = 15) -> list[float]:
    """Gives for each the mean of its fastest trial, in seconds."""

    def trial(subject: Callable[[], object], rounds: int) -> float:
        start = time.perf_counter()
        for _ in range(rounds):
            subject()
        return (time.perf_counter() - start) / rounds

    rounds = [max(1, int(0.02 / min(trial(subject, 1) for _ in range(2)))) for subject in subjects]
    times = [[trial(subject, count) for subject, count in zip(subjects, rounds, strict=True)] for _ in range(trials)]
    return [min(own) for own in zip(*times, strict=True)]
