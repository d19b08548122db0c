"""`sg.audit`: look for leaks in work that was done outside the guard."""

from collections.abc import Callable, Iterable
from typing import Any, overload

from streamguard.audit.pipelines import UserPipeline
from streamguard.audit.reports import PipelineAudit, TableAudit
from streamguard.audit.search import Search
from streamguard.core.errors import InputError
from streamguard.ticks.reader import TickReader
from streamguard.validation.groups import whole_number

DEFAULT_RUNS = 70
FEWEST_RUNS = 20


@overload
def audit(pipeline: Any, ticks: None = None, **options: Any) -> TableAudit: ...


@overload
def audit(pipeline: Callable[..., Any] | str, ticks: Any, **options: Any) -> PipelineAudit: ...


def audit(pipeline: Any, ticks: Any = None, **options: Any) -> PipelineAudit | TableAudit:
    """Audit a pipeline (a function or a SQL query) on ticks, or with no ticks a finished table.

    The options are those of `audit_pipeline` and of `audit_table`.
    """
    if ticks is not None:
        return audit_pipeline(pipeline, ticks, **options)
    if callable(pipeline) or isinstance(pipeline, str):
        raise InputError("a pipeline is audited on ticks: write sg.audit(pipeline, ticks)")
    from streamguard.audit.table import audit_table  # Only tables need numba.

    return audit_table(pipeline, **options)


def audit_pipeline(
    pipeline: Callable[..., Any] | str,
    ticks: Any,
    *,
    runs: int = DEFAULT_RUNS,
    seed: int = 0,
    ignore: Iterable[str] = (),
    inclusive: bool = False,
    time: str | None = None,
    frame: str | None = None,
    reader: TickReader | None = None,
    progress: Callable[[float], None] | None = None,
) -> PipelineAudit:
    """Run the pipeline at most `runs` times, to see whether a row reads ticks from its t0 on,
    or its label ticks after its t1.

    `ticks` is a table, a dict of tables, or files that `reader` reads. `time` names their clock,
    and `frame` (pandas, polars or arrow) what a function is handed, if not the type given.
    `ignore` names columns that are meant to look ahead. With `inclusive`, a row may read the
    ticks stamped exactly at its t0.
    """
    search = Search(
        UserPipeline(pipeline, ticks, time, frame, reader or TickReader()),
        whole_number(runs, "runs", FEWEST_RUNS),
        whole_number(seed, "seed", 0),
        [ignore] if isinstance(ignore, str) else list(ignore),
        inclusive,
        progress or (lambda share: None),
    )
    return search.report()
