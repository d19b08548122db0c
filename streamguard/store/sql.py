"""The .sql files, filled in for one snapshot of one store.

`{{name}}` and `{{name: first; second}}` insert sql/parts/name.sql, in which `$1` and `$2` are the
arguments; a store with trading hours prefers sql/parts/hours/name.sql.
`$name` is a value from `bindings`. Macros are spelled out like this and never call a
view or each other, because DuckDB would look those names up among the *caller's* tables.
"""

import glob
import re
from collections.abc import Iterable, Mapping
from functools import cache, partial
from itertools import accumulate
from pathlib import Path
from string import Template

from streamguard.spec.spec import Spec, Weights
from streamguard.store.head import Commit, Segment, salvage_advice
from streamguard.store.tables import TABLES, columns_of
from streamguard.ticks import codes
from streamguard.ticks.schema import shown_for

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the folder inside the package, and a checkout has it at the top.
FOLDER = _PACKAGE / "sql" if (_PACKAGE / "sql").is_dir() else _PACKAGE.parent / "sql"
# DuckDB reads every file that a view might check, whatever the query's filter. So views of ticks
# and the macros of folds check only this many bytes of the newest rows.
CHECKED_TICK_BYTES, CHECKED_FOLD_BYTES = 256 << 20, 32 << 20
_STAND_IN = "streamguard_stand_in"
_INNERMOST_PART = re.compile(r"\{\{(\w+)(?::((?:(?!\{\{).)*?))?\}\}", re.DOTALL)


def literal(value: str | float | None) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    return f"'{value!r}'::DOUBLE" if isinstance(value, float) else f"({int(value)})::BIGINT"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def render(name: str, values: Mapping[str, str]) -> str:
    """The text of sql/NAME.sql. Values go in last and once, so a user's text is never expanded."""
    return Template(_expanded(_text(name), values["has_hours"] == "true")).substitute(values)


def _part(call: str, values: Mapping[str, str]) -> str:
    return Template(_expanded("{{" + call + "}}", False)).substitute(values)


def definitions(names: list[str], values: Mapping[str, str]) -> str:
    """Views and macros, in which `$stored_TABLE` fails if one of the table's files is damaged.

    Those that check the files just once read `$unchecked_TABLE`.
    """
    checked = {**values, **{f"unchecked_{table}": values[f"stored_{table}"] for table in TABLES}}
    for table in (table for table in TABLES if values[f"hashes_of_{table}"] != "''"):
        intact = _part(f"intact: {table}", values)
        checked[f"stored_{table}"] = f"(FROM {values[f'stored_{table}']} WHERE {intact})"
    # Such a view is resolved when it is used, and not in each commit.
    deferred = partial(re.sub, r"\A\s*CREATE VIEW \w+", r"\g<0> WITH (defer_binding)")
    statements = "".join(deferred(render(f"catalog/{name}", checked)) for name in names)
    # To define a macro, DuckDB wants its files to exist, but opens none. With any file
    # in their place, that works when a segment is missing, and costs the same for any number.
    stand_in = f"SET VARIABLE {_STAND_IN} = [{literal(glob.escape(__file__))}];"
    return f"{stand_in} {statements} RESET VARIABLE {_STAND_IN};"


def catalog_names() -> list[str]:
    return sorted(path.stem for path in (FOLDER / "catalog").glob("*.sql"))


@cache
def _text(name: str) -> str:
    return re.sub(r"(?m)^\s*--.*\n", "", (FOLDER / f"{name}.sql").read_text(encoding="utf-8"))


@cache
def _expanded(text: str, has_hours: bool) -> str:
    def insert(match: re.Match[str]) -> str:
        arguments = (match[2] or "").split(";")
        special = has_hours and (FOLDER / "parts" / "hours" / f"{match[1]}.sql").exists()
        part = _text(f"parts/{'hours/' if special else ''}{match[1]}").strip()
        return re.sub(r"\$(\d)", lambda number: arguments[int(number[1]) - 1].strip(), part)

    while _INNERMOST_PART.search(text):
        text = _INNERMOST_PART.sub(insert, text)
    return text


def bindings(root: Path, spec: Spec, commit: Commit, segments: Iterable[Segment]) -> dict[str, str]:
    """The values that the .sql files may use. `$stored_TABLE` is a table as of the commit."""
    by_table: dict[str, list[Segment]] = {table: [] for table in TABLES}
    for segment in segments:
        if segment.first_snapshot <= commit.snapshot:
            by_table[segment.table].append(segment)
    folder = f"coalesce(getvariable('streamguard_root'), {literal(glob.escape(str(root)))})"
    values: dict[str, str | float | None] = {
        "horizon": spec.horizon,
        "embargo": spec.embargo,
        "walk_forward_embargo": spec.walk_forward_embargo,
        "train": spec.walk_forward.train,
        "snapshot": commit.snapshot,
        "watermark": commit.watermark,
        "next_test_start": commit.next_test_start,
        "waiting_from": commit.waiting_from,
    }
    bound = {name: literal(value) for name, value in values.items()} | weight_bindings(spec.weights)
    bound |= {
        "has_hours": "true" if spec.hours else "false",
        "reasons": f"[{', '.join(map(literal, codes.REASONS[1:]))}]",
        "cure": literal(salvage_advice(root)),
    }
    for kind in (codes.QUOTE, codes.TRADE):
        bound[f"{codes.KINDS[kind]}_fields"] = ", ".join(shown_for(kind))
    for table, own in by_table.items():
        bound[f"stored_{table}"] = _stored(folder, own, columns_of(table, spec), commit.snapshot)
    newest = {
        "ticks": _newest(by_table["ticks"], CHECKED_TICK_BYTES),
        "recent_samples": checked_by_folds(by_table["samples"]),
    }
    for table, checked in (by_table | newest).items():
        bound[f"files_of_{table}"] = _files(folder, checked)
        # Each catalog holds these several times, so they are cut to what tells chance damage.
        quick = (f"{s.path[-12:-8]}{s.quick_hash % 10**9}" for s in checked if s.quick_hash)
        bound[f"quick_hashes_of_{table}"] = literal(" ".join(quick))
        hashes = (f"{s.path[-12:-8]}{s.sha256[:8]}" for s in checked)
        bound[f"hashes_of_{table}"] = literal(" ".join(hashes))
    bound["stored_open_labels"] = _part("open_labels: $stored_open_labels", bound)
    return bound


def checked_by_folds(samples: list[Segment]) -> list[Segment]:
    return _newest(samples, CHECKED_FOLD_BYTES)


def _newest(segments: list[Segment], size: int) -> list[Segment]:
    totals = accumulate(segment.size for segment in reversed(segments))
    return segments[-max(sum(total <= size for total in totals), 1) :]


def weight_bindings(weights: Weights) -> dict[str, str]:
    return {
        "weight": literal(weights.scheme),
        "decay": literal(weights.decay),
        "oldest": literal(0.5 if weights.oldest is None else weights.oldest),
        "half_life": literal(weights.half_life),
    }


def _files(folder: str, segments: list[Segment]) -> str:
    paths = literal(" ".join(segment.path for segment in segments))
    files = f"[{folder} || '/' || f FOR f IN string_split({paths}, ' ')]"
    return f"coalesce(getvariable('{_STAND_IN}'), {files})"


def _stored(folder: str, segments: list[Segment], columns: dict[str, str], snapshot: int) -> str:
    if not segments:
        nulls = ", ".join(f"NULL::{kind} AS {identifier(name)}" for name, kind in columns.items())
        return f"(SELECT {nulls} WHERE false)"
    schema = ", ".join(
        f"{literal(name)}: {{name: {literal(name)}, type: '{kind}', default_value: NULL}}"
        for name, kind in columns.items()
    )
    return (
        f"(SELECT * FROM read_parquet({_files(folder, segments)}, schema = MAP {{{schema}}}, "
        f"hive_partitioning = false) AS stored WHERE stored.snapshot <= {snapshot})"
    )
