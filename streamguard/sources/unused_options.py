"""An option that makes no difference to any of a command's files was given in error."""

from dataclasses import dataclass, fields
from typing import Any

from streamguard.core.errors import InputError
from streamguard.ticks.reader import TickReader
from streamguard.ticks.reading_options import ReadingOptions

# A vendor's module settles these itself, so they are only for a command's other files.
FOR_TABLES: dict[str, Any] = dict.fromkeys(
    ("time_unit", "bar_stamp", "bar_length", "header", "without", "venues", "levels", "sizes")
) | {"columns": {}, "empty_side": None, "midnight": False}
# The others say what to do if something turns up, which it need not.
_WHY_UNUSED = {
    "symbol": "the files have a column of symbols",
    "columns": "no table is read from such a column",
    "without": "no table has such a column",
    "time_unit": "no table has numbers for times",
    "date_order": "no date has its year last",
    "timezone": "the times have an offset, or count from the epoch in UTC",
    "decimal": "no file is CSV",
    "date": "the files have dates of their own",
    "bar_stamp": "no table has bars or ticks",
    "price_scale": "no file has prices that were multiplied",
    "with_market": "no file is a vendor's that shows its market",
    "encoding": "no file is text",
    "header": "no CSV file lacks a header",
    "venues": "no table has quotes and a column such as 'exchange' or 'venue'",
    "levels": "no table has a column 'level', or sides that are 'bid' and 'ask'",
    "sizes": "no table has trades",
    "empty_side": "no table has quotes",
    "midnight": "no table has its times all at midnight",
}


def given_options(reader: TickReader) -> set[str]:
    """As `TickReader.used` names them."""
    names = {name for name in _WHY_UNUSED if getattr(reader, name)} - {"columns", "without"}
    return names | reader.chosen_columns


def no_effect(unused: set[str], reader: TickReader, vendors: list[str]) -> InputError:
    name, _, column = min(unused).partition(":")
    why = _WHY_UNUSED[name]
    if vendors and name in FOR_TABLES:
        why += f", and the format {vendors[0]} does not take it"
    advice = "Correct the name, or leave it out" if column else "Leave it out"
    return InputError(f"{reader.spelled(min(unused))} has no effect, since {why}. {advice}")


@dataclass
class WatchedReader(TickReader):
    """For a format's own code, which is taken to use each option that it looks at."""

    @classmethod
    def like(cls, reader: TickReader) -> "WatchedReader":
        watched = cls(**{one.name: getattr(reader, one.name) for one in fields(ReadingOptions)})
        watched.__dict__["_looked_at"] = reader.note_used
        return watched

    def __getattribute__(self, name: str) -> Any:
        if name in _WHY_UNUSED and (note := self.__dict__.get("_looked_at")):
            note(name)
        return super().__getattribute__(name)
