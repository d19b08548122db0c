"""Every limit of size, in one place. docs/limits.md lists them."""

MAX_SYMBOLS = 10_000
MAX_SOURCES = 10_000
MAX_NAME_LENGTH = 128  # of a symbol, source, feature or consumer
MAX_FEATURES = 500
MAX_OPEN_LABELS = 4_000_000  # for each symbol
MAX_WAITING_TRADES = 5_000_000  # for each symbol: trades ahead of its latest quote
MAX_ADJUSTMENTS = 1_000_000  # in a store
MAX_BOOK_LEVELS = 100_000  # on each side of a book; the furthest are dropped past it
MAX_STORED_LEVELS = 100
MAX_WAITING_DELTAS = 10_000  # for each book: the latest of those that come ahead of a snapshot
MAX_LINE_BYTES = 1 << 20
MAX_ZIP_MEMBERS = 1_000  # Each is opened by reading the list of them all.
MAX_MESSAGE_BYTES = 16 << 20
MAX_MESSAGE_TICKS = 500_000
# Products and ratios of such numbers stay finite, so that no tick can poison a running sum.
LARGEST_NUMBER = 1e100
SMALLEST_PRICE = 1e-100
