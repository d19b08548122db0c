"""The digest by which a store knows that it already has a file."""

import hashlib
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

_ONE_AT_A_TIME = threading.Lock()  # Whoever needs a digest that is under way waits for it.


@dataclass
class FileHash:
    """Worked out on first use, since that reads the whole file."""

    path: Path
    _digest: str = ""

    def sha256(self) -> str:
        with _ONE_AT_A_TIME:
            if not self._digest:
                with self.path.open("rb") as file:
                    self._digest = hashlib.file_digest(file, "sha256").hexdigest()
        return self._digest


@dataclass
class Fingerprint:
    files: list[FileHash]  # The members of an archive share one.
    labels: list[str]  # The same bytes are other ticks under another symbol or date.
    opening: int  # a checksum of its first bytes, unpacked

    def sha256(self) -> str:
        words = [file.sha256() for file in self.files] + self.labels
        if len(words) == 1:
            return words[0]
        return hashlib.sha256("\n".join(words).encode(errors="replace")).hexdigest()


@contextmanager
def hashing_meanwhile(fingerprints: Iterable[Fingerprint]) -> Iterator[None]:
    """Hashing leaves the interpreter free, so it can go on while the files are read."""
    pool = ThreadPoolExecutor(1, "streamguard-hashing")
    try:
        for fingerprint in fingerprints:
            pool.submit(fingerprint.sha256)
        yield
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
