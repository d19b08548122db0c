"""What the guard knows beyond the engine's books. Each commit saves it whole."""

from msgspec import Struct, field

SUGGESTED_GAPS = ("1s", "10s", "1m", "2m", "5m", "15m", "1h", "4h", "1d", "4d", "30d", "3650d")


class SymbolLedger(Struct, omit_defaults=True):
    ticks: int = 0  # the latest `seq`
    clock: int | None = None
    heartbeat: int | None = None
    latest_trade: int | None = None
    quotes: int = 0
    trades: int = 0
    ignored: dict[str, int] = {}
    samples: int = 0
    censored: int = 0
    open_labels: int = 0
    skipped_samples: int = 0
    uniqueness: float = 0.0
    gaps: dict[str, int] = {}

    @property
    def reached(self) -> int | None:
        """The time before which this symbol's ticks are all in."""
        return max((t for t in (self.clock, self.heartbeat) if t is not None), default=None)


class SourceLedger(Struct, omit_defaults=True):
    last_seq: int | None = None
    latest_time: int | None = None
    symbols: list[str] = []
    holes: list[tuple[int, int]] = []  # ranges of numbers that have not come, ends included
    duplicates: int = 0
    lost: int = 0
    unstamped: bool = False
    unnumbered: bool = False


class Schedule(Struct):
    """The rows that each cutoff still to clear adds to the training set, and drops from it."""

    next_cutoff: int | None = None
    rows: int = 0
    entering: dict[int, int] = {}
    leaving: dict[int, int] = {}


class Ledger(Struct):
    symbols: dict[str, SymbolLedger] = {}
    sources: dict[str, SourceLedger] = {}
    schedule: Schedule = field(default_factory=Schedule)
    watermark: int | None = None
    folds: int = 0
    last_cutoff: int | None = None
    # Gaps caused by silence, counted by the shortest suggested `max_gap` that would span them.
    silences: dict[str, int] = {}

    def clocks(self) -> dict[str, int]:
        """Each symbol's clock as the watermark sees it, which counts heartbeats."""
        reached = {name: symbol.reached for name, symbol in self.symbols.items()}
        return {name: time for name, time in reached.items() if time is not None}
