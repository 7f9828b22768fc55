"""An exception for each kind of error. They are the same on every target."""

from typing import Any


class Error(Exception):
    """The base of Gradmesh's exceptions."""


class InvalidError(Error, ValueError):
    """A setting or an argument that makes no sense."""


class ShapeError(Error, ValueError):
    """An array of the wrong shape, or an impossible shape."""


class DTypeError(Error, TypeError):
    """An array that cannot be taken as the type that is needed."""


class RangeError(Error, IndexError):
    """An id beyond the rows of a bounded table, or an integer too large for its type."""


class NonFiniteError(Error, ValueError):
    """NaN or an infinity: in a gradient, in a step's sum, or from a formula."""


class StepError(Error):
    """A push for a step other than the open one."""


class ConflictError(Error):
    """A request that disagrees with what is there already."""


class NotFoundError(Error, LookupError):
    """A parameter, a column or a saved model that does not exist."""


class LimitError(Error):
    """A size beyond a stated limit, or beyond the store's memory."""


class CorruptError(Error):
    """A saved model with a changed or missing byte."""


class UnsupportedError(Error):
    """A target, a protocol or a file format that this version lacks."""


class DeniedError(Error):
    """A token or a certificate that was not accepted."""


class ProtocolError(Error):
    """A peer that does not speak Gradmesh's protocol."""


class UnavailableError(Error, ConnectionError):
    """A server or a worker that is missing. The message names it."""


class RolledBackError(Error):
    """Servers were lost, and with them whatever came after a checkpoint. The client is there again, and can go on.

    Attributes:
        step: the highest step among the checkpoint's parameters, or 0 if there was none.
        meta: what was kept with it, or None.
    """

    step: int
    meta: Any


class ClosedError(Error):
    """A call on a client or a model that has been closed."""


class CancelledError(Error):
    """A call that was ended because a wait for it was interrupted."""


class ForkedError(Error, RuntimeError):
    """A call in a process that was forked after its parent had used Gradmesh."""


class FileError(Error, OSError):
    """A file that could not be read or written."""


class InternalError(Error):
    """A fault of Gradmesh's own."""


class TrainingError(Error):
    """A run of `gradmesh.train` that failed, such as on a bad row."""
