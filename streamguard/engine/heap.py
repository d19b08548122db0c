"""A binary min-heap of barriers, so that an update looks only at the nearest one."""

from streamguard.core.arrow import Array
from streamguard.core.jit import part


@part
def push(heap: Array, size: int, key: float, label: int) -> int:
    """Add an entry to the first `size`, and return the new size."""
    hole = size
    while hole > 0:
        parent = (hole - 1) >> 1
        if heap[parent].key <= key:
            break
        heap[hole] = heap[parent]
        hole = parent
    heap[hole].key = key
    heap[hole].label = label
    return size + 1


@part
def pop(heap: Array, size: int) -> int:
    """Remove the smallest entry, and return the new size."""
    size -= 1
    key = heap[size].key
    hole = 0
    while 2 * hole + 1 < size:
        child = 2 * hole + 1
        # heap[size] is still readable, and is never moved up: its key ends the loop.
        child += heap[child + 1].key < heap[child].key
        if key <= heap[child].key:
            break
        heap[hole] = heap[child]
        hole = child
    heap[hole] = heap[size]
    return size
