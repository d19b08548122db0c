"""What a user asks for: sampling, labels, features, weights and folds."""

import hashlib
import os
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any
from zoneinfo import ZoneInfo

import msgspec
from msgspec import Meta, field

from streamguard.core.errors import InputError, suggestion
from streamguard.core.limits import (
    MAX_FEATURES,
    MAX_NAME_LENGTH,
    MAX_OPEN_LABELS,
    MAX_STORED_LEVELS,
)
from streamguard.core.times import Duration, format_duration, parse_time
from streamguard.spec import custom, expressions, kinds, tree
from streamguard.spec.tree import Node

FEATURE_KINDS = (*kinds.KINDS, "custom", "expression")
WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
WEIGHT_SCHEMES = ("uniqueness", "attribution", "equal")
DECAYS = ("none", "linear", "exponential")
SAMPLE_COLUMNS = {
    "symbol": "VARCHAR",
    "t0": "TIMESTAMPTZ_NS",
    "t1": "TIMESTAMPTZ_NS",
    "known_time": "TIMESTAMPTZ_NS",
    "outcome": "VARCHAR",
    "ret": "DOUBLE",
    "label": "TINYINT",
    "concurrency": "BIGINT",
    "uniqueness": "DOUBLE",
    "exclusive_share": "DOUBLE",
    "attribution": "DOUBLE",
}
_RESERVED_NAMES = {*SAMPLE_COLUMNS, "weight", "role", "snapshot", "matures_after", "censored"}

# The lower bound keeps a barrier well clear of the slack that rounding is given.
Positive = Annotated[float, Meta(ge=1e-6, le=1e9)]

DEFAULT_SPEC = """
[sampling]
every = "1s"

[label]
horizon = "10s"
take_profit_bps = 5.0
stop_loss_bps = 5.0

[features]
imbalance = { kind = "imbalance" }
spread = { kind = "spread" }
momentum = { kind = "momentum", window = "5s" }
volatility = { kind = "volatility", window = "30s" }

[walk_forward]
every = "30m"
"""


class _Table(msgspec.Struct, frozen=True, omit_defaults=True):
    def _require_positive(self, *keys: str) -> None:
        for key in keys:
            if getattr(self, key) == 0:
                raise InputError(f"'{key}' must be longer than 0s")

    def _require_choice(self, key: str, choices: tuple[str, ...]) -> None:
        if (value := getattr(self, key)) not in choices:
            raise InputError(f"unknown {key} {value!r}. {suggestion(value, choices)}")


class Sampling(_Table, frozen=True):
    every: Duration | None = None
    ticks: Annotated[int, Meta(ge=1, le=10**12)] | None = None
    cusum_bps: Positive | None = None

    def __post_init__(self) -> None:
        if sum(value is not None for value in msgspec.structs.astuple(self)) != 1:
            raise InputError("set exactly one of 'every', 'ticks' and 'cusum_bps'")
        self._require_positive("every")


class Label(_Table, frozen=True):
    horizon: Duration = Duration("10s")
    take_profit_bps: Positive | None = None
    stop_loss_bps: Positive | None = None
    take_profit_vol: Positive | None = None
    stop_loss_vol: Positive | None = None
    volatility: str | None = None
    floor_bps: Positive = 1.0
    max_gap: Duration = Duration("60s")
    entry_delay: Duration = Duration("0s")

    def __post_init__(self) -> None:
        if self.entry_delay >= self.horizon > 0:
            raise InputError("'entry_delay' must be shorter than 'horizon'")
        self._require_positive("horizon", "max_gap")
        for barrier in ("take_profit", "stop_loss"):
            if getattr(self, f"{barrier}_bps") and getattr(self, f"{barrier}_vol"):
                raise InputError(f"set '{barrier}_bps' or '{barrier}_vol', not both")
        if bool(self.take_profit_vol or self.stop_loss_vol) != (self.volatility is not None):
            raise InputError(
                "'take_profit_vol' and 'stop_loss_vol' are multiples of the feature that "
                "'volatility' names, so set them together"
            )


class Feature(_Table, frozen=True):
    kind: str
    window: Duration | None = None
    levels: Annotated[int, Meta(ge=1, le=MAX_STORED_LEVELS)] | None = None
    symbol: str | None = None  # another symbol, read instead of the sample's or beside it
    series: str | None = None  # of external values; the default is the feature's own name
    max_age: Duration | None = None
    code_sha256: str | None = None
    outside_data: bool | None = None  # The code holds data that its arguments did not give it.
    fitted_until: str | None = None  # when that data ends, as ISO text
    expression: str | None = None
    column: str | None = None  # of code that returns several

    def __post_init__(self) -> None:
        self._require_choice("kind", FEATURE_KINDS)
        self._require_positive("window", "max_age")
        for key, needed_by, allowed_for in (
            ("code_sha256", ("custom",), ()),
            ("outside_data", (), ("custom",)),
            ("fitted_until", (), ("custom",)),
            ("expression", ("expression",), ()),
            ("window", (*kinds.taking("window"), "custom"), ()),
            ("levels", kinds.taking("levels"), ("custom",)),
            ("column", (), ("custom",)),
            ("max_age", ("external",), ()),
            ("series", (), ("external",)),
            ("symbol", (), tuple(k for k in FEATURE_KINDS if k not in ("external", "expression"))),
        ):
            if getattr(self, key) is None and self.kind in needed_by:
                raise InputError(f"{self.kind} needs a '{key.replace('code_sha256', 'function')}'")
            if getattr(self, key) is not None and self.kind not in needed_by + allowed_for:
                raise InputError(
                    f"{self.kind} takes no '{key}'; {', '.join(needed_by + allowed_for)} do"
                )
        if self.fitted_until is not None:
            parse_time(self.fitted_until)

    def comparable(self) -> "Feature":
        """Without layout, and what a store of format 1 records differently for the same code."""
        if self.expression is not None:
            return Feature(self.kind, expression=expressions.without_layout(self.expression))
        code = custom.DEFINED.get(self.code_sha256 or "")
        digest = self.code_sha256 if code is None else code.sha256
        return msgspec.structs.replace(self, code_sha256=digest, outside_data=None)

    def text(self, name: str) -> str:
        """The expression of a feature that is not custom."""
        if self.expression is not None:
            return self.expression
        return kinds.written_out(self.kind, {"series": name} | spelled_out(self))


class Hours(_Table, frozen=True):
    calendar: str | None = None
    timezone: str | None = None
    open: str | None = None
    close: str | None = None
    days: tuple[str, ...] | None = None
    holidays: tuple[str, ...] = ()
    whole_days: bool = False  # for daily bars, which end at midnight

    def __post_init__(self) -> None:
        own = (self.timezone, self.open, self.close)
        if any((*own, self.days)) if self.calendar else not all(own):
            raise InputError("set either 'calendar', or 'timezone', 'open' and 'close'")
        if self.days is not None and not (self.days and set(self.days) <= set(WEEKDAYS)):
            raise InputError(f"'days' must list some of {', '.join(WEEKDAYS)}")
        for key, texts, pattern in (
            ("open", [self.open], "%H:%M"),
            ("close", [self.close], "%H:%M"),
            ("holidays", self.holidays, "%Y-%m-%d"),
        ):
            for text in filter(None, texts):
                if not _is_written_as(text, pattern):
                    example = datetime(2024, 12, 25, 9, 30).strftime(pattern)
                    raise InputError(f'write {key} like "{example}", not {text!r}')
        if self.timezone is not None:
            try:
                ZoneInfo(self.timezone)
            except (KeyError, ValueError, OSError):
                raise InputError(
                    f"unknown time zone {self.timezone!r}. Name one like Europe/London"
                ) from None


def _is_written_as(text: str, pattern: str) -> bool:
    try:
        return datetime.strptime(text, pattern).strftime(pattern) == text
    except ValueError:
        return False


class Weights(_Table, frozen=True):
    scheme: str = "uniqueness"
    decay: str = "none"
    oldest: Annotated[float, Meta(ge=0, le=1)] | None = None
    half_life: Duration | None = None

    def __post_init__(self) -> None:
        self._require_choice("scheme", WEIGHT_SCHEMES)
        self._require_choice("decay", DECAYS)
        self._require_positive("half_life")
        if self.half_life and self.half_life % 1000:
            raise InputError("'half_life' must be whole microseconds, like an SQL interval")
        if (self.decay == "exponential") != (self.half_life is not None):
            raise InputError("decay = \"exponential\" and 'half_life' go together")
        if self.oldest is not None and self.decay != "linear":
            raise InputError("'oldest' goes with decay = \"linear\"")


class FoldSchedule(_Table, frozen=True):
    every: Duration = Duration("30m")
    train: Duration | None = None
    embargo: Duration | None = None

    def __post_init__(self) -> None:
        self._require_positive("every", "train")


class Cleaning(_Table, frozen=True):
    updates: Annotated[int, Meta(ge=1, le=1000)] = 50
    max_age: Duration = Duration("60s")
    band_bps: Positive = 20.0
    band_multiple: Positive = 10.0
    wide_bps: Positive = 100.0
    wide_multiple: Positive = 20.0
    confirm_after: Duration = Duration("100ms")
    max_ignored: Duration = Duration("5s")
    unexplained_factor: Annotated[float, Meta(gt=1, le=1e9)] = 1.8

    def __post_init__(self) -> None:
        self._require_positive("max_age")


_UNSTATED_CLEANING = Cleaning()


class Spec(_Table, frozen=True, dict=True):
    """Make one with `Spec.load`, `Spec.parse`, `Spec.from_dict` or `Spec.default`."""

    sampling: Sampling = Sampling(every=Duration("1s"))
    label: Label = Label()
    features: dict[str, Feature] = field(default_factory=dict)
    weights: Weights = Weights()
    walk_forward: FoldSchedule = FoldSchedule()
    hours: Hours | None = None
    cleaning: Cleaning | None = _UNSTATED_CLEANING  # None is off
    price: str = "mid"
    book_depth: Annotated[int, Meta(ge=1, le=MAX_STORED_LEVELS)] = 10
    symbols: tuple[str, ...] = ()
    max_lateness: Duration = Duration("1s")
    max_skew: Duration = Duration("2s")
    max_lag: Duration = Duration("5m")

    def __post_init__(self) -> None:
        self._check_feature_names()
        self._require_choice("price", ("mid", "trade"))
        _ = self.trees
        scale = self.label.volatility
        kind = getattr(self.kernel_features.get(scale or ""), "kind", "")
        if scale is not None and kind not in ("volatility", "expression"):
            raise InputError(
                f"label.volatility = {scale!r} must name a feature of kind volatility, or an "
                "expression that reads only the symbol's own ticks"
            )
        if self.sampling.every and self.horizon // self.sampling.every >= MAX_OPEN_LABELS:
            raise InputError(
                f"label.horizon / sampling.every keeps {self.horizon // self.sampling.every:,} "
                f"labels open for each symbol, and the limit is {MAX_OPEN_LABELS:,}. "
                "Sample less often"
            )
        if self.walk_forward.train is not None and self.walk_forward.train <= self.horizon:
            raise InputError(
                "walk_forward.train must be longer than label.horizon, or no label in it is known"
            )

    @cached_property
    def trees(self) -> dict[str, Node]:
        """Of every feature that is not custom."""
        scope = expressions.Scope(
            below=self.features,
            book_depth=self.book_depth,
            has_quotes=self.price != "trade",
            has_symbols=len(set(self.symbols)) > 1,
        )
        steps: set[Node] = set()
        for name, feature in self.features.items():
            if feature.kind == "custom":
                scope.features[name] = None
                if feature.levels and not (scope.has_quotes and feature.levels <= self.book_depth):
                    raise InputError(
                        f"features.{name}: {feature.levels} levels needs quotes, and "
                        f"book_depth = {feature.levels} at the top of the spec"
                    )
                continue
            # A kind means the same whatever the features above it are called.
            own = scope if feature.kind == "expression" else replace(scope, features={})
            with _naming(f"features.{name}"):
                root = scope.features[name] = expressions.parse(feature.text(name), own)
                steps.update(tree.walk([root], into=lambda each: each not in steps))
                if len(steps) > expressions.MAX_STEPS:
                    raise InputError(
                        f"the features up to here have {len(steps):,} distinct steps, and the "
                        f"limit is {expressions.MAX_STEPS:,}"
                    )
        return {name: root for name, root in scope.features.items() if root is not None}

    def _check_feature_names(self) -> None:
        if len(self.features) > MAX_FEATURES:
            raise InputError(f"{len(self.features)} features, and the limit is {MAX_FEATURES}")
        taken = set(_RESERVED_NAMES)
        for name in self.features:
            if not (0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()):
                raise InputError(
                    f"the feature name {name!r} must be 1 to {MAX_NAME_LENGTH} printable characters"
                )
            # SQL does not tell names apart by case.
            if name.lower() in taken or name.startswith("_"):
                raise InputError(f"the feature name {name!r} is reserved or taken. Choose another")
            taken.add(name.lower())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Spec":
        """Read a TOML file."""
        try:
            return cls.parse(Path(path).read_text(encoding="utf-8-sig"), Path(path).parent)
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None
        except UnicodeDecodeError:
            raise InputError(f"{path}: a spec must be saved as UTF-8 text") from None
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    @classmethod
    def parse(cls, toml: str, folder: Path = Path()) -> "Spec":
        """`folder` is where the files of custom features are."""
        try:
            tables = tomllib.loads(toml)
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"not valid TOML: {error}") from None
        # Only here is code imported. A store's spec goes straight to `from_dict`.
        features = tables.get("features")
        for name, entry in features.items() if isinstance(features, dict) else ():
            if isinstance(entry, dict) and "function" in entry:
                if entry.keys() - {"function", "kind"} or entry.get("kind", "custom") != "custom":
                    raise InputError(
                        f"features.{name}: 'function' stands alone; @sg.feature says the rest"
                    )
                tables["features"][name] = custom.load(str(entry["function"]), folder.resolve())
        return cls.from_dict(tables)

    @classmethod
    def from_dict(cls, tables: Mapping[str, Any]) -> "Spec":
        """Make a spec from nested dictionaries laid out like the TOML file.

        An entry under `features` may also be a function marked with `@sg.feature`.
        """
        _check_keys(tables, cls, "")
        for key, kind in _TABLES.items():
            _check_keys(tables.get(key), kind, f"{key}.")
        if isinstance(is_on := tables.get("cleaning"), bool):
            tables = {**tables, "cleaning": {} if is_on else None}
        if isinstance(features := tables.get("features"), Mapping):
            features = _one_for_each_column(features)
            tables = {**tables, "features": features}
            # One at a time, because msgspec's messages leave out the key of a dictionary.
            for name, feature in features.items():
                _check_keys(feature, Feature, f"features.{name}.")
                convert(feature, Feature, f"features.{name}")
        spec: Spec = convert(tables, cls)
        return spec

    @classmethod
    def stored(cls, tables: Mapping[str, Any]) -> "Spec":
        """The spec of a store or a certificate. One of format 1 has no cleaning, nor its key."""
        return cls.from_dict({"cleaning": False, **tables})

    def given_to(self, stored: Mapping[str, Any]) -> "Spec":
        """What this spec means to a store with those tables, which may be older than cleaning."""
        is_older = "cleaning" not in stored and self.cleaning is _UNSTATED_CLEANING
        return msgspec.structs.replace(self, cleaning=None) if is_older else self

    @classmethod
    def default(cls) -> "Spec":
        """The spec of a store that was made without one."""
        return cls.parse(DEFAULT_SPEC)

    def to_dict(self) -> dict[str, Any]:
        """Every setting, defaults included, so that a later default cannot change a store."""
        tables: dict[str, Any] = spelled_out(self)
        return tables | {"cleaning": tables.get("cleaning", False)}

    def difference(self, other: "Spec") -> str:
        """What this spec has that the other does not, to follow "was made with"."""
        for name, feature in self.features.items():
            given = other.features.get(name, feature)
            if feature.code_sha256 and feature.fitted_until != given.fitted_until:
                return f"another fitted_until for the feature {name!r}"
            if feature.code_sha256 and feature.comparable() != given.comparable():
                return f"other code for the feature {name!r}"
        ours, theirs = self.to_dict(), other.to_dict()
        keys = [key for key in ours | theirs if ours.get(key) != theirs.get(key)]
        return f"another spec (they differ in {', '.join(keys) or 'the order of features'})"

    @property
    def sha256(self) -> str:
        features = {name: feature.comparable() for name, feature in self.features.items()}
        return hash_of_spec(msgspec.structs.replace(self, features=features).to_dict())

    @property
    def horizon(self) -> int:
        return int(self.label.horizon)

    @property
    def lookback(self) -> int:
        """The furthest back that a feature reads ticks, which is the warm-up."""
        windows = (int(feature.window or 0) for feature in self.features.values())
        return max([0, *windows, *(root.lookback for root in self.trees.values())])

    @property
    def reach(self) -> int:
        """The furthest back that a feature reads, which an embargo must cover."""
        return max([self.lookback, *(root.reach for root in self.trees.values())])

    @cached_property
    def kernel_features(self) -> dict[str, Feature]:
        """Those that a symbol's own ticks give."""
        return {name: self.features[name] for name, root in self.trees.items() if root.is_own}

    @cached_property
    def kernel_columns(self) -> dict[str, Node]:
        """Those features, and then the parts of the others that a symbol's own ticks give."""
        columns = {name: self.trees[name] for name in self.kernel_features}
        others = (root for root in self.trees.values() if not root.is_own)
        known = set(columns.values())
        parts = (each for each in tree.own_parts(others) if each not in known)
        return columns | {f"_part_{number}": each for number, each in enumerate(parts)}

    @cached_property
    def code_hashes(self) -> dict[str, str]:
        """Of the custom features, by name."""
        return {name: f.code_sha256 for name, f in self.features.items() if f.code_sha256}

    @cached_property
    def other_symbols(self) -> set[str]:
        """Those that samples wait for."""
        nodes = tree.walk(self.trees.values())
        members = self.symbols if any(each.op in tree.ACROSS for each in nodes) else ()
        named = (feature.symbol for feature in self.features.values() if feature.symbol)
        return {*members, *named, *(each.name for each in nodes if each.op == "of")}

    @cached_property
    def series(self) -> set[str]:
        return {each.name for each in tree.walk(self.trees.values()) if each.op == "external"}

    @property
    def walk_forward_embargo(self) -> int:
        chosen = self.walk_forward.embargo
        return self.horizon + self.reach if chosen is None else int(chosen)

    @property
    def embargo(self) -> int:
        """The embargo for splits in which training rows follow test rows. It is never shortened."""
        return max(self.horizon + self.reach, self.walk_forward_embargo)


_TABLES: dict[str, type[_Table]] = {
    "sampling": Sampling,
    "label": Label,
    "weights": Weights,
    "walk_forward": FoldSchedule,
    "hours": Hours,
    "cleaning": Cleaning,
}


@contextmanager
def _naming(key: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{key}: {error}") from None


def _one_for_each_column(entries: Mapping[str, Any]) -> dict[str, Any]:
    """The entries under `features`, as the tables of `Feature`."""
    features: dict[str, Any] = {}
    for name, entry in entries.items():
        columns = entry.as_columns(name) if hasattr(entry, "as_columns") else {name: entry}
        if isinstance(entry, Mapping) and "each" in entry:
            with _naming(f"features.{name}"):
                columns = dict(expressions.expand(str(name), entry))
        for column, table in columns.items():
            if column in features:
                raise InputError(f"features.{name}: the name {column!r} is taken. Choose another")
            is_text = isinstance(table, str)
            features[column] = {"kind": "expression", "expression": table} if is_text else table
    return features


def hash_of_spec(tables: Mapping[str, Any]) -> str:
    return hashlib.sha256(msgspec.json.encode(tables)).hexdigest()


def convert(table: Any, kind: type[_Table], place: str = "") -> Any:
    """Check a dictionary against one of the spec's tables, with messages that name the key."""
    try:
        return msgspec.convert(table, kind, dec_hook=lambda _, text: _duration_or_none(text))
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$")
        if problem.startswith("Expected `float` >= 1e-06"):
            problem = "it must be from 0.000001 up. A stop loss too is written without a minus"
        key = (place + path.rstrip("`")).lstrip(".")
        raise InputError(f"{key}: {problem}" if key else problem) from None


def _duration_or_none(text: Any) -> Duration | None:
    return None if text is None else Duration(text)


def spelled_out(value: Any) -> Any:
    if isinstance(value, _Table):
        value = msgspec.structs.asdict(value)
    if isinstance(value, dict):
        return {key: spelled_out(item) for key, item in value.items() if item is not None}
    if isinstance(value, tuple):
        return list(value)
    return format_duration(value) if isinstance(value, Duration) else value


def _check_keys(table: Any, kind: type[_Table], place: str) -> None:
    if not isinstance(table, Mapping):
        return
    for key in table:
        if key in kind.__struct_fields__:
            continue
        homes = [f"under [{name}]" for name, t in _TABLES.items() if key in t.__struct_fields__]
        if key in Spec.__struct_fields__:
            homes.append("at the top, above the first table")
        hint = suggestion(str(key), kind.__struct_fields__)
        if homes:
            hint = f"It belongs {' or '.join(homes)}."
        raise InputError(f"unknown key '{place}{key}'. {hint}")
