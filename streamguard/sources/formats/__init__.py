"""A module for each format of tick files. docs/formats.md says what such a module has.

To add a vendor, write its module here and name it in `VENDORS`.
"""

from streamguard.core.errors import InputError, option

# In the order in which they are tried. The first are known by their names alone.
VENDORS = (
    "dukascopy",
    "lobster",
    "lean",
    "databento",
    "databento-export",
    "nautilus",
    "bybit",
    "binance-ws",
    "binance-depth",
    "binance-archive",
    "metatrader",
    "histdata",
    "truefx",
    "tardis",
)
TABLES = ("parquet", "arrow", "jsonl", "csv")


def unknown_format(cause: str) -> InputError:
    names = ", ".join(VENDORS + TABLES)
    return InputError(f"unknown format: {cause}. {option('format')} takes {names} or FILE.py")
