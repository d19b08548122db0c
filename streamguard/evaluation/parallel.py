"""The one place from which fits are run."""

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any, TypeVar

from joblib import Parallel, delayed
from threadpoolctl import ThreadpoolController

from streamguard.core.workers import workers

Result = TypeVar("Result")


def run_tasks(
    function: Callable[[Any, Any], Result],
    shared: Any,
    tasks: Sequence[Any],
    n_jobs: int = -1,
    scheduler: str | None = None,
) -> Iterator[Result]:
    """`function(shared, task)` for each task, in order. All three must be picklable.

    Tasks run on threads, unless there is a Dask scheduler, or `joblib.parallel_config` names
    another backend. Each gets one thread wherever it runs, so that results are the same everywhere.
    """
    # BLAS has one limit for the whole process. Held here, no task that ends can lift it early.
    with _one_thread():
        if scheduler is not None:
            with workers(scheduler) as cluster:
                yield from cluster.results(
                    [partial(_alone, function, task) for task in tasks], shared
                )
        else:
            pool = Parallel(n_jobs, prefer="threads", return_as="generator", batch_size=1)
            yield from pool(delayed(_alone)(function, task, shared) for task in tasks)


def _alone(function: Callable[[Any, Any], Result], task: Any, shared: Any) -> Result:
    with _one_thread():
        return function(shared, task)


def _one_thread() -> Any:
    return _thread_pools(len(sys.modules)).limit(limits=1)


@lru_cache(1)
def _thread_pools(modules: int) -> Any:
    """Finding them takes longer than a linear fit, and only an import brings a new one."""
    return ThreadpoolController()
