"""`verify` of the same number of ticks, over few symbols and over many."""

import streamguard as sg
from benchmarks.measure import cpu_seconds, report
from streamguard.sources.simulation import simulate

START = 1_600_000_000 * 10**9


def timed(path, ticks, symbols):
    """CPU seconds without a replay, and with one."""
    names = [f"S{number:04}" for number in range(symbols)]
    with sg.Guard(path, sg.Spec.default()) as guard:
        guard.push(simulate(names, START, ticks, 4 * symbols, 0, 0.1))

    def verify(replay):
        assert sg.verify(path, replay=replay).ok

    return cpu_seconds(lambda: verify(False), 2), cpu_seconds(lambda: verify(True), 2)


def main(folder):
    few, many = (timed(folder / str(symbols), 400_000, symbols) for symbols in (10, 1000))
    large = timed(folder / "large", 2_000_000, 2)
    for name, of_few, of_many, of_large in zip(
        ("verify", "verify --replay"), few, many, large, strict=True
    ):
        report(
            f"{name}: 400,000 ticks of 1,000 symbols against 10",
            of_many / of_few,
            "x the CPU",
            at_most=2,
            detail=f"{of_many:.2f} s against {of_few:.2f} s",
        )
        report("  2M ticks of 2 symbols", of_large, "CPU s")
