"""The errors that a user can cause or meet. Anything else is a bug, and crashes."""

from collections.abc import Iterable
from difflib import get_close_matches

# Set by the command line, whose users know an option by its flag.
in_command = False


class StreamguardError(Exception):
    """Its message is complete: the command line prints it with no traceback."""

    exit_status = 2


class InputError(StreamguardError, ValueError):
    """A spec, file, table or argument is wrong. Nothing was changed."""


class RowError(InputError):
    """One row of a table is wrong. Whoever knows where the table came from names the place."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(f"row {row + 1}: {problem}")
        self.row = row
        self.problem = problem

    def __reduce__(self) -> tuple[type, tuple[int, str]]:
        return RowError, (self.row, self.problem)


class DamagedStore(StreamguardError):
    """A store's files are not what its commits say."""

    exit_status = 1


def option(name: str, value: object = None, *, flag: str | None = None) -> str:
    """An option as the caller would write it: `time_unit="s"` in Python, else `--time-unit s`.

    `flag` is the whole spelling in a command, where that does not follow from the Python one.
    """
    if in_command:
        word = f"--{name.replace('_', '-')}"
        return flag or (word if value is None or value is True else f"{word} {value}")
    return f"{name}=" + ("" if value is None else repr(value).replace("'", '"'))


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown word."""
    known = list(choices)
    close = get_close_matches(word.lower(), known, n=1)
    return f"Did you mean '{close[0]}'?" if close else f"Choose from: {', '.join(known)}."


class FeatureError(InputError):
    """A user's own feature failed, or its code is not at hand."""


def missing_extra(what: str, extra: str) -> InputError:
    return InputError(
        f"{what} needs the extra '{extra}'. Install streamguard again by its path or git URL "
        f'with that extra, as in: pip install ".[{extra}]"'
    )
