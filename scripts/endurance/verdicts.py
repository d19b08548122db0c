"""Checks the verdict on markets whose truth is known: `verdicts [SEEDS] [FIRST_SEED] [MARKET...]`.

A false edge may get "deploy" once in 20 seeds, and a real one must get it in 18. The markets are in
tests/helpers/known_markets.py.
"""

import sys
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import measure
from known_markets import FALSE, REAL, Trial


def results(market, seeds):
    for seed in seeds:
        with TemporaryDirectory() as folder:
            yield market(Trial(Path(folder), seed))


def main(count="20", first="0", *chosen):
    seeds = range(int(first), int(first) + int(count))
    if unknown := set(chosen) - {*FALSE, *REAL}:
        sys.exit(f"no market is called {min(unknown)}. Choose from: {', '.join([*FALSE, *REAL])}")
    unit, most = f"of {len(seeds)}", 0.9 * len(seeds)
    for name in chosen or [*FALSE, *REAL]:
        market, trap = FALSE.get(name) or (REAL[name], None)
        verdicts, named = Counter(), 0
        for result in results(market, seeds):
            verdicts[result.verdict] += 1
            named += trap is not None and any(trap in reason for reason in result.reasons)
        title, others = (
            name.replace("_", " "),
            f"fix {verdicts['fix']}, shelve {verdicts['shelve']}",
        )
        target = {"at_least": most} if trap is None else {"at_most": len(seeds) / 20}
        measure.report(f"{title}: deploy", verdicts["deploy"], unit, **target, detail=others)
        if trap is not None:
            measure.report(f"{title}: named", named, unit, at_least=most, detail=repr(trap))
    measure.report("CPU time", time.process_time() / 60, "minutes")
    return bool(measure.missed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
