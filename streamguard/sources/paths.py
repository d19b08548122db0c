"""The files that names, folders, globs and zip archives stand for."""

import glob
import os
import re
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from streamguard.core.errors import InputError
from streamguard.core.files import HEAD
from streamguard.core.limits import MAX_ZIP_MEMBERS
from streamguard.sources.raw_file import RawFile, blaming

# What comes with ticks and holds none. Any other file must be readable, so none is missed.
_SIDE_FILE = re.compile(
    r"^\.|^~\$|^_(success|metadata|common_metadata|_macosx|_pycache__)$|readme|^licen[sc]e"
    r"|^(metadata|manifest|condition|symbology)\.(json|csv)$|^dat_.*\.txt$|^thumbs\.db$"
    r"|\.(md|pdf|html|checksum|sha256|md5|crc|toml|py|ini)$",
    re.IGNORECASE,
)


def expand(names: Iterable[str | os.PathLike[str]]) -> Iterator[RawFile]:
    for name in names:
        for path in _paths(Path(name)):
            if not path.is_file():
                problem = "not a regular file" if path.exists() else "no such file"
                raise InputError(f"{path}: {problem}")
            yield from _members(path) if path.suffix.lower() == ".zip" else [RawFile(path)]


def _paths(name: Path) -> list[Path]:
    if name.is_dir():
        found = list(_below(name, set()))
    elif name.exists() or not glob.has_magic(str(name)):
        return [name]
    else:
        matches = map(Path, glob.glob(os.path.expanduser(name), recursive=True))
        found = list(dict.fromkeys(_files_among(matches, set())))
    if not found:
        raise InputError(f"{name}: there are no tick files there")
    return found


def _below(folder: Path, visited: set[Path]) -> Iterator[Path]:
    """Each folder is entered once, since links may form a ring. A store is not input."""
    if folder.resolve() not in visited and not (folder / HEAD).exists():
        visited.add(folder.resolve())
        yield from _files_among(folder.iterdir(), visited)


def _files_among(paths: Iterable[Path], visited: set[Path]) -> Iterator[Path]:
    for path in sorted(paths, key=lambda path: _natural(str(path))):
        if not _SIDE_FILE.search(path.name):
            yield from _below(path, visited) if path.is_dir() else [path]


def _natural(name: str) -> list[str]:
    """Part 2 comes before part 10, which decides the order of ticks that tie across them."""
    return [part.zfill(30) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def _members(path: Path) -> list[RawFile]:
    with blaming(path), zipfile.ZipFile(path) as archive:
        members = [
            member.filename
            for member in archive.infolist()
            if not member.is_dir()
            and not any(map(_SIDE_FILE.search, PurePosixPath(member.filename).parts))
        ]
        if not members:
            raise InputError("the archive holds no tick files")
        if len(members) > MAX_ZIP_MEMBERS:
            raise InputError(f"it is over the limit of {MAX_ZIP_MEMBERS:,} files. Unzip it first")
    return [RawFile(path, member, len(members) == 1) for member in sorted(members, key=_natural)]
