"""The errors that Lexwalk reports as a message instead of a traceback."""


class LexwalkError(Exception):
    """A failure that the message explains. The command exits with status 1."""


class InputError(LexwalkError, ValueError):
    """A setting or file that the user has to change. The command exits with status 2."""


class UnknownWordError(InputError, KeyError):
    """A word that has no vector."""

    __str__ = Exception.__str__  # KeyError would print the message in quotes.


class FullDiskError(LexwalkError):
    """A disk or a quota is full."""


class StoppedError(LexwalkError):
    """`lexwalk stop` interrupted the command. The command exits with status 130."""


class DamagedStoreError(LexwalkError):
    """A stored file that is missing or fails its checksum."""

    def __init__(self, path: str, reason: str) -> None:
        super().__init__(path, reason)
        self.path, self.reason = path, reason

    def __str__(self) -> str:
        hint = "Repeat the command that wrote it. If that fails, delete its directory in `stages`."
        return f"{self.path} {self.reason}. {hint}"
