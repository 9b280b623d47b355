"""The exceptions. Each message names the cause and the remedy."""


class Error(Exception):
    """The base of all of reprise's exceptions."""


class InvalidArgumentError(Error, ValueError):
    """An option, message, token or grammar is wrong."""


class ContextFullError(InvalidArgumentError):
    """The tokens do not fit the context. Nothing was cut, and nothing was changed."""


class PictureError(InvalidArgumentError):
    """A picture cannot be read, or the model reads none."""

    def __init__(self, *args: object) -> None:
        super().__init__(*args)
        # The engine's own remedies know only data URLs.
        self.add_note("In Python, a picture may be a pathlib.Path, bytes, a PIL image, an array or a reprise.Picture.")


class DownloadError(Error, OSError):
    """The model could not be found or downloaded."""


class ModelError(Error):
    """The model's files are damaged or not supported."""


class DeviceError(Error):
    """The machine lacks memory, threads, an instruction set or a working GPU."""


class StateError(Error, OSError):
    """A state file or a disk cache cannot be written or read."""


class ParseError(Error, ValueError):
    """An answer or a call was cut off, or its type's validators reject it."""


class ClosedError(Error, RuntimeError):
    """The object was closed, or this process was forked after a model was loaded."""
