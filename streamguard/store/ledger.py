"""What the guard knows beyond the engine's memory. Each commit saves it whole.

Each part has one owner, which its docstring names. Everything else only reads it.
"""

from collections import Counter

from msgspec import Struct, field

LISTED_MOVES = 10  # for each symbol. The view `unexplained_moves` has them all.
SUGGESTED_GAPS = ("1s", "10s", "1m", "2m", "5m", "15m", "1h", "4h", "1d", "4d", "30d", "3650d")


class SymbolLedger(Struct, omit_defaults=True):
    """Kept by `guard.recorder`."""

    ticks: int = 0  # the latest `seq`
    clock: int | None = None
    heartbeat: int | None = None
    latest_trade: int | None = None
    latest_value: int | None = None  # A series of external values is kept under its name.
    periods: dict[str, int] = {}  # the latest that its values describe, by symbol
    values: int = 0
    quotes: int = 0
    trades: int = 0
    ignored: dict[str, int] = {}
    delayed_trades: int = 0  # given the clock's time, from more than `max_lateness` behind it
    adjustments: list[tuple[int, float]] = []  # time and factor
    late_adjustments: int = 0
    unexplained: list[tuple[int, float]] = []  # the first such moves, in the same form
    outliers: int = 0
    samples: int = 0
    censored: int = 0
    open_labels: int = 0
    skipped_samples: int = 0
    uniqueness: float = 0.0
    gaps: dict[str, int] = {}
    # Gaps caused by silence, counted by the shortest suggested `max_gap` that would span them.
    silences: dict[str, int] = {}
    has_depth: bool = False  # whether any quote has come with the levels of a book
    missed_folds: int = 0  # They cleared before its first live ticks came, which are older.

    @property
    def is_series(self) -> bool:
        return self.values > 0 and self.clock is None

    @property
    def reached(self) -> int | None:
        """The time before which this symbol's ticks are all in."""
        return max((t for t in (self.clock, self.heartbeat) if t is not None), default=None)


class SourceLedger(Struct, omit_defaults=True):
    """Kept by `guard.sequence_numbers`, and for live sources by `guard.inbox`."""

    last_seq: int | None = None
    latest_time: int | None = None
    symbols: set[str] = set()
    runs: dict[str, int] = {}  # of a Publisher: the last number from each time that it started
    holes: list[tuple[int, int]] = []  # ranges of numbers that have not come, ends included
    duplicates: int = 0
    lost: int = 0
    is_files: bool = False  # from `publish`, and so no collector
    unstamped: bool = False
    unnumbered: bool = False
    checksums: list[int] = []  # of its latest numbered ticks that had no time
    topics: set[int] = set()  # of its ticks without numbers, as `senders.topic_slot` gives them


class Schedule(Struct):
    """The rows that each cutoff still to clear adds to the training set, and drops from it."""

    next_cutoff: int | None = None
    clears_at: int | None = None  # the end of that cutoff's embargo
    rows: int = 0
    entering: dict[int, int] = {}
    leaving: dict[int, int] = {}


class Origin(Struct):
    """The store that this one was rebuilt from, and how far it has been copied."""

    path: str
    store_id: str
    snapshot: int
    own_ticks: int  # If this store has more, it has gone its own way.


class FoldLedger(Struct):
    """Kept by `guard.folds`."""

    schedule: Schedule = field(default_factory=Schedule)
    watermark: int | None = None
    count: int = 0
    last_cutoff: int | None = None
    purge_from: int | None = None  # Samples from here on cannot be known at the watermark.


class Stop(Struct):
    """Of a symbol that samples have stopped waiting for. Kept by `guard.stopped_symbols`."""

    since: int  # when it fell silent
    until: int  # Samples up to here go without its further ticks, so those before are late.
    heard: int  # the latest of its late quotes


class WaitingLedger(Struct):
    """Of matured samples that still lack a feature. Kept by `guard.waiting_samples`."""

    count: int = 0
    known_from: int | None = None  # the earliest `known_time` among them
    values_closed: int | None = None  # Samples up to here have read the external values.
    failure: str | None = None  # of a custom feature
    stops: dict[str, Stop] = {}


Stream = tuple[str, int]  # a symbol, and the kind of tick: its quotes or its trades


class CollectorLedger(Struct, omit_defaults=True):
    """Kept by `guard.standby`."""

    active: set[Stream] = set()  # Its ticks are the ones that count.
    standby: set[Stream] = set()  # It sends these too, and another's count.
    yielded: set[Stream] = set()  # Of the active ones: the next to send them takes over.
    catching_up: set[Stream] = set()  # taken over, but not yet past `counted_until`
    heard_at: int = 0  # of its last tick or heartbeat
    ticked_at: int = 0
    unanswered: dict[str, int] = {}  # by standby: when that was first heard since `heard_at`


class InboxLedger(Struct):
    """Kept by `guard.inbox`."""

    journal: int = 0  # the last group of messages that is committed
    rejected: int = 0
    collectors: dict[str, CollectorLedger] = {}
    # By symbol: the stamps of its last quote and trade, and its trades' latest `event_time`.
    counted_until: dict[str, list[int]] = {}
    venues: dict[str, str] = {}  # by symbol: the one that its live quotes name


class HandoverLedger(Struct):
    """Kept by `ingest.rebuild` until a store is run, and by `live.handover` from then on."""

    origin: Origin | None = None
    client_id: str | None = None  # of the MQTT session
    successor: str | None = None  # the store that took the session over
    topics: list[str] = []  # that the session has subscribed to, with the current one last
    home: str | None = None  # the machine and folder in which the session was claimed
    claimed_at: int = 0


class Ledger(Struct):
    symbols: dict[str, SymbolLedger] = {}
    sources: dict[str, SourceLedger] = {}
    folds: FoldLedger = field(default_factory=FoldLedger)
    waiting: WaitingLedger = field(default_factory=WaitingLedger)
    inbox: InboxLedger = field(default_factory=InboxLedger)
    handover: HandoverLedger = field(default_factory=HandoverLedger)

    @property
    def ticks(self) -> int:
        return sum(
            symbol.quotes + symbol.trades + symbol.values + len(symbol.adjustments)
            for symbol in self.symbols.values()
        )

    @property
    def ignored(self) -> Counter[str]:
        return sum((Counter(symbol.ignored) for symbol in self.symbols.values()), Counter())

    def clock_of(self, symbol: str) -> int | None:
        return self.symbols[symbol].clock if symbol in self.symbols else None

    def clocks(self) -> dict[str, int]:
        """Each symbol's clock as the watermark sees it, which counts heartbeats."""
        reached = {
            name: symbol.reached for name, symbol in self.symbols.items() if not symbol.is_series
        }
        return {name: time for name, time in reached.items() if time is not None}
