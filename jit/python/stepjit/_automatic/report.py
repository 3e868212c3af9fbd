"""Says in a screenful where a watched program's time went, and what would make it faster."""

import re
import textwrap
import time
from collections import Counter

from .._sites import Site
from .._stats import stats
from .watcher import Watcher

_MAX_PLACES = 4
_LEAST_SHARE = 0.01
_WIDTH = 110

# By a pattern in the reason.
_ADVICE = {
    "autograd.Function|hooks|torch.func|forward-mode|older than|outlives|always has a graph": "It compiles if the "
    "whole step is one function without logging or other effects; stepjit.jit's explain() says what is in the way.",
    "DistributedDataParallel": "Only its updates are compiled, unless its operators are large.",
    "keep changing|sizes are rare": "Fixed loop counts, or padding to a few sizes, would let its code be used again.",
    "depend on data": "Masks of a fixed size, as with torch.where, would compile.",
    "through a pointer": "Padding with a mask in place of packed sequences, or an index that is a tensor, "
    "would compile.",
    "library lacks|ATen's|not dense|sparse|subclass": "Only other operators in its place would compile.",
    "too few|often enough|come twice": "There is little to gain here.",
    "": "Moving this out of the step, or after the optimizer's step, would let the rest compile.",
}


def _place(site: Site) -> str:
    return re.sub(r"^.*-packages/", "", str(site))


def _advised(headline: str, reason: str) -> list[str]:
    advice = next(text for pattern, text in _ADVICE.items() if re.search(pattern, reason))
    text = (
        f"{reason[0].upper()}{reason[1:]}. {advice}"
        if reason[1:2].islower() and "." not in reason
        else f"{reason}. {advice}"
    )
    return [headline, *textwrap.wrap(text, _WIDTH, initial_indent=" " * 8, subsequent_indent=" " * 8)]


def report_on(watcher: Watcher) -> str:
    watcher.count_seconds_left()
    total, compiles = time.perf_counter() - watcher.started, stats()
    compiling = min(compiles.compile_seconds, watcher.deferring_seconds)
    shares = {
        "compiled code": watcher.compiled_seconds,
        f"compiling ({compiles.compiles} fragments)": compiling,
        "recording": watcher.deferring_seconds - compiling,
        "operators left to PyTorch": watcher.plain_seconds,
    }
    shares["Python, with imports and set-up"] = total - sum(shares.values())
    stretches = watcher.stretches.values()
    lines = [f"stepjit: {total:.1f} s since PyTorch was imported"]
    lines += [f"  {seconds / total:4.0%}  {name}" for name, seconds in shares.items()]

    compiled = sorted(
        (it for it in stretches if it.followed + it.deferred), key=lambda it: -it.followed * it.costs.eager
    )
    steps = sorted(((it.skipper.skipped_calls, it.site) for it in watcher.steps.values()), reverse=True)
    skipped = [f"        {_place(site)}: {calls} calls, with their Python skipped" for calls, site in steps if calls]
    lines += ["Compiled:" if compiled or skipped else "Nothing came to run compiled.", *skipped[:_MAX_PLACES]]
    for it in compiled[:_MAX_PLACES]:
        passes = it.followed + it.deferred
        lines += [f"        {_place(it.site)}: {passes} of {passes + it.recorded + it.left} times from here"]

    left = Counter[tuple[Site, str]]()
    for it in stretches:
        left[it.reason_site, it.reason] += it.seconds_left  # type: ignore[assignment]
    costly = [(cause, seconds) for cause, seconds in left.most_common(_MAX_PLACES) if seconds > _LEAST_SHARE * total]
    lines += ["Left to PyTorch:"] if costly else []
    for (site, reason), seconds in costly:
        lines += _advised(f"  {seconds / total:4.0%}  {_place(site)}", reason)
    other = watcher.plain_seconds - sum(left.values())
    if other > 10 * _LEAST_SHARE * total:
        lines += [f"  {other / total:4.0%}  goes to operators that use no parameter, as in set-up and loading data."]
    return "\n".join(lines)
