"""Which of a pipeline's columns read data that the audit was not given."""

from collections.abc import Callable, Iterable

import pyarrow as pa

from streamguard.audit import calendar
from streamguard.audit.outputs import Comparison, PipelineOutput
from streamguard.audit.pipelines import UserPipeline

# From ticks, how far they were moved in time, and whether the pipeline's own tables are altered.
Run = Callable[[dict[str, pa.Table], int, bool], PipelineOutput | None]


def outside_reads(
    pipeline: UserPipeline, base: PipelineOutput, noise: dict[str, float], run: Run
) -> dict[str, str]:
    """Why each is untested, of the columns that `noise` has. It takes at most two runs."""
    outside = pipeline.outside
    found: dict[str, str] = {}
    if outside.readers:
        return _reasons(noise, "may read", outside.readers)
    if outside.unclear:
        # In another year, a join on time no longer finds the same rows.
        later = {n: calendar.in_another_year(t, t.times.min()) for n, t in pipeline.ticks.items()}
        trial = run(later, calendar.SHIFT, False)
        both = trial and Comparison(base, trial)
        own = {n for n in noise if both and calendar.follows_the_calendar(both, n, noise[n])}
        found |= _reasons(noise.keys() - own, "may read", outside.unclear)
    if outside.tables:
        trial = run({name: ticks.table for name, ticks in pipeline.ticks.items()}, 0, True)
        both = trial and Comparison(base, trial)
        if not both or len(both.lost) or len(both.gained):
            return _reasons(noise, "may read", outside.tables)
        moved = (name for name in noise if len(both.changed(name, noise[name])))
        found |= _reasons(moved, "reads", outside.tables)
    return found


def _reasons(columns: Iterable[str], verb: str, sources: list[str]) -> dict[str, str]:
    why = (
        f"it {verb} data that the audit was not given ({', '.join(dict.fromkeys(sources))}). "
        "Pass that as a table with the ticks, or make it inside the pipeline"
    )
    return dict.fromkeys(columns, why)
