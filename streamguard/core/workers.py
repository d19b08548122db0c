"""Independent tasks, run on this machine's cores or on a Dask cluster.

A task may be run twice, if its worker dies, so it must leave nothing but its result to be used.
"""

import gc
import os
import pickle
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

from streamguard import __version__
from streamguard.core import errors
from streamguard.core.errors import InputError, missing_extra

Item = TypeVar("Item")
_CONNECT_SECONDS = 10
_WORKER_SECONDS = 15


class Workers:
    def __init__(self, count: int, client: Any = None) -> None:
        self.count, self.client = count, client

    def share(self, items: Sequence[Item], each: int = 1) -> list[list[Item]]:
        """The items in order, in about `each` parts for each worker."""
        size = -(-len(items) // (self.count * each))
        return [list(items[start : start + size]) for start in range(0, len(items), size or 1)]

    def run(self, tasks: Sequence[Callable[[], Item]]) -> list[Item]:
        """The tasks' results in their order, or the first one's error."""
        if self.client is None:
            with ThreadPoolExecutor(self.count, "streamguard-task") as pool:
                return list(pool.map(lambda task: task(), tasks))
        return list(self.results(tasks))

    def results(self, tasks: Sequence[Callable[..., Item]], *shared: Any) -> Iterator[Item]:
        """Run tasks on the cluster. Each is given `shared`, which is sent only once."""
        import cloudpickle
        from distributed import KilledWorker

        # As the result of a task, and not scattered, so that it outlives the worker that has it.
        with warnings.catch_warnings(action="ignore"):  # Dask warns that it is large.
            given = [
                self.client.submit(pickle.loads, cloudpickle.dumps(each), pure=False)
                for each in shared
            ]
        futures = [
            self.client.submit(on_worker, task, errors.in_command, *given, pure=False)
            for task in tasks
        ]
        try:
            yield from (future.result() for future in futures)
        except KilledWorker:
            raise InputError(
                "a task has killed several workers; do they have memory enough?"
            ) from None
        finally:
            self.client.cancel(futures)


def on_worker(task: Callable[..., Item], in_command: bool, *shared: Any) -> Item:
    errors.in_command = in_command
    if sys.version_info < (3, 12):
        _sample_stacks_without_collecting()
    return task(*shared)


@cache
def _sample_stacks_without_collecting() -> None:
    """Keep Dask's profiler from deadlocking a worker (CPython issue 106883).

    Python 3.11 may collect garbage inside `sys._current_frames`, and so hand over the GIL while it
    holds the lock on the list of threads. A thread that then ends waits for that lock with the GIL.
    """
    current_frames, one_at_a_time = sys._current_frames, threading.RLock()

    def without_collecting() -> Any:
        with one_at_a_time:
            was_enabled = gc.isenabled()
            gc.disable()
            try:
                return current_frames()
            finally:
                if was_enabled:
                    gc.enable()

    sys._current_frames = without_collecting


def _version() -> str:
    return __version__


@contextmanager
def workers(scheduler: str | None) -> Iterator[Workers]:
    """Threads, or with the address of a Dask scheduler, its workers."""
    if scheduler is None:
        yield Workers(os.cpu_count() or 1)
        return
    try:
        from distributed import Client
    except ImportError:
        raise missing_extra(errors.option("scheduler"), "cluster") from None
    try:
        client = Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {scheduler}: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=_WORKER_SECONDS)
            versions = set(client.run(_version).values())
        except TimeoutError:
            raise InputError(f"no worker joined {scheduler} in {_WORKER_SECONDS} s") from None
        except ImportError as error:
            raise InputError(f"a worker of {scheduler} lacks streamguard: {error}") from None
        if versions != {__version__}:
            raise InputError(
                f"this is streamguard {__version__}, and the workers have {', '.join(versions)}"
            )
        yield Workers(sum(client.nthreads().values()), client)
