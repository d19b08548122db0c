"""The one place from which fits are run."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import Any, TypeVar

from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits

Result = TypeVar("Result")


def run_tasks(
    function: Callable[[Any, Any], Result],
    shared: Any,
    tasks: Sequence[Any],
    n_jobs: int = -1,
    executor: Executor | None = None,
) -> Iterator[Result]:
    """`function(shared, task)` for each task, in order. All three must be picklable.

    Tasks run on threads, unless there is an executor, or `joblib.parallel_config` names another
    backend. Each gets one thread wherever it runs, so that the results are the same everywhere.
    """
    # BLAS has one limit for the whole process. Held here, no task that ends can lift it early.
    with threadpool_limits(1):
        if executor is not None:
            yield from executor.map(partial(_alone, function, shared), tasks)
        else:
            pool = Parallel(n_jobs, prefer="threads", return_as="generator", batch_size=1)
            yield from pool(delayed(_alone)(function, shared, task) for task in tasks)


def _alone(function: Callable[[Any, Any], Result], shared: Any, task: Any) -> Result:
    with threadpool_limits(1):
        return function(shared, task)
