"""The share of `evaluate` that is fitting, PBO against the fastest peer, and the report's size.

STREAMGUARD_TASKS picks some of fits, parallel, pbo and report.
"""

import os
import time
from functools import wraps
from unittest.mock import patch

import numpy as np

from benchmarks.measure import cpu_seconds, in_peer, report


def strategies():
    return np.random.default_rng(0).normal(size=(1_000, 100))


def desk(**size):
    import streamguard as sg

    sg.evaluate(sg.simulate_desk(names=2, days=3).table).to_html()  # to import and compile
    return sg.simulate_desk(**size).table


def fits():
    from lightgbm import LGBMRegressor

    import streamguard as sg

    table, spent = desk(), {"fit": 0.0, "predict": 0.0}

    def timed(name):
        method = getattr(LGBMRegressor, name)

        @wraps(method)
        def run(*arguments, **options):
            start = time.process_time()
            result = method(*arguments, **options)
            spent[name] += time.process_time() - start
            return result

        return patch.object(LGBMRegressor, name, run)

    with timed("fit"), timed("predict"):
        start = time.process_time()
        sg.evaluate(table, n_jobs=1)
        total = time.process_time() - start
    detail = f"fit {spent['fit']:.1f} s and predict {spent['predict']:.1f} s of {total:.1f} s"
    share = 100 * sum(spent.values()) / total
    report(f"the model's share of evaluate, {len(table):,} rows", share, "%", 85, detail=detail)


def parallel():
    import streamguard as sg

    table, seconds = desk(names=20), []
    for jobs in (1, -1):
        start = time.perf_counter()
        sg.evaluate(table, n_jobs=jobs)
        seconds.append(time.perf_counter() - start)
    detail = f"{seconds[1]:.1f} s against {seconds[0]:.1f} s"
    report("evaluate on every core, against one", seconds[0] / seconds[1], "x", detail=detail)


def pbo():
    import streamguard as sg

    returns = strategies()
    ours = cpu_seconds(lambda: sg.probability_of_backtest_overfitting(returns, 16))
    code = (
        "from benchmarks.evaluation import cpu_seconds, strategies\n"
        "from pymlfinance import backtesting\n"
        "returns = strategies()\n"
        "print(cpu_seconds(lambda: backtesting.probability_of_backtest_overfitting(returns, 16, 0)))"
    )
    theirs = in_peer("pymlfinance", code)
    detail = f"{ours:.3g} s against {theirs:.3g} s"
    report(
        "PBO, 16 blocks of 1,000 x 100, against pymlfinance", theirs / ours, "x", 10, detail=detail
    )


def report_size():
    from sklearn.linear_model import Ridge

    import streamguard as sg

    table = desk(days=70)
    size = len(sg.evaluate(table, Ridge()).to_html().encode())
    report(f"the report for {len(table):,} rows", size / 1e6, "MB", at_most=5)


def main(folder):
    tasks = {"fits": fits, "parallel": parallel, "pbo": pbo, "report": report_size}
    for name in os.environ.get("STREAMGUARD_TASKS", "").split() or tasks:
        tasks[name]()
