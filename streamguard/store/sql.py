"""The .sql files, filled in for one snapshot of one store.

`{{name}}` and `{{name: first; second}}` insert sql/parts/name.sql, in which `$1` and `$2` are the
arguments; a store with trading hours prefers sql/parts/hours/name.sql.
`$name` is a value from `bindings`. Macros are spelled out like this and never call a
view or each other, because DuckDB would look those names up among the *caller's* tables.
"""

import glob
import re
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from string import Template

from streamguard.spec.spec import Spec, Weights
from streamguard.store.head import Commit, Segment
from streamguard.store.tables import TABLES, columns_of
from streamguard.ticks import codes
from streamguard.ticks.schema import shown_for

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the folder inside the package, and a checkout has it at the top.
FOLDER = _PACKAGE / "sql" if (_PACKAGE / "sql").is_dir() else _PACKAGE.parent / "sql"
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
    return Template(_with_parts(name, values["has_hours"] == "true")).substitute(values)


def definitions(names: list[str], values: Mapping[str, str]) -> str:
    return "".join(render(f"catalog/{name}", values) for name in names)


def catalog_names() -> list[str]:
    return sorted(path.stem for path in (FOLDER / "catalog").glob("*.sql"))


@cache
def _text(name: str) -> str:
    return re.sub(r"(?m)^\s*--.*\n", "", (FOLDER / f"{name}.sql").read_text(encoding="utf-8"))


@cache
def _with_parts(name: str, has_hours: bool) -> str:
    def insert(match: re.Match[str]) -> str:
        arguments = (match[2] or "").split(";")
        special = has_hours and (FOLDER / "parts" / "hours" / f"{match[1]}.sql").exists()
        part = _text(f"parts/{'hours/' if special else ''}{match[1]}").strip()
        return re.sub(r"\$(\d)", lambda number: arguments[int(number[1]) - 1].strip(), part)

    text = _text(name)
    while _INNERMOST_PART.search(text):
        text = _INNERMOST_PART.sub(insert, text)
    return text


def bindings(root: Path, spec: Spec, commit: Commit, segments: Iterable[Segment]) -> dict[str, str]:
    """The values that the .sql files may use. `$stored_TABLE` is a table as of the commit."""
    by_table: dict[str, list[str]] = {table: [] for table in TABLES}
    for segment in segments:
        if segment.first_snapshot <= commit.snapshot:
            by_table[segment.table].append(segment.path)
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
    return (
        {name: literal(value) for name, value in values.items()}
        | weight_bindings(spec.weights)
        | {"has_hours": "true" if spec.hours else "false"}
        | {
            f"{codes.KINDS[kind]}_fields": ", ".join(shown_for(kind))
            for kind in (codes.QUOTE, codes.TRADE)
        }
        | {"reasons": f"[{', '.join(map(literal, codes.REASONS[1:]))}]"}
        | {
            f"stored_{table}": _stored(folder, paths, columns_of(table, spec), commit.snapshot)
            for table, paths in by_table.items()
        }
    )


def weight_bindings(weights: Weights) -> dict[str, str]:
    return {
        "weight": literal(weights.scheme),
        "decay": literal(weights.decay),
        "oldest": literal(0.5 if weights.oldest is None else weights.oldest),
        "half_life": literal(weights.half_life),
    }


def _stored(folder: str, paths: list[str], columns: dict[str, str], snapshot: int) -> str:
    if not paths:
        nulls = ", ".join(f"NULL::{kind} AS {identifier(name)}" for name, kind in columns.items())
        return f"(SELECT {nulls} WHERE false)"
    schema = ", ".join(
        f"{literal(name)}: {{name: {literal(name)}, type: '{kind}', default_value: NULL}}"
        for name, kind in columns.items()
    )
    files = f"[{folder} || '/' || f FOR f IN string_split({literal(' '.join(paths))}, ' ')]"
    return (
        f"(SELECT * FROM read_parquet({files}, schema = MAP {{{schema}}}, "
        f"hive_partitioning = false) AS stored WHERE stored.snapshot <= {snapshot})"
    )
