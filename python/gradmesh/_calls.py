"""Waiting for the library, in a way that Ctrl-C can end.

Python runs a signal's handler only in the main thread, and only between C functions. So that thread starts each call and
then waits for it a little at a time. An exception can come from the handler between any two lines here.
"""

import contextlib
import copy
import math
import threading
import time
from collections.abc import Callable, Iterator
from ctypes import byref, c_uint64
from typing import Any, Generic, NoReturn, TypeVar

from gradmesh._errors import CancelledError, ClosedError, Error, RolledBackError
from gradmesh._library import FORKED, HANDLE, OK, PENDING, Function, check, error, library, read_checkpoint

T = TypeVar("T")
E = TypeVar("E", bound=Error)

_SLICE_MS = 50


def run(function: Function, *args: object, patience: float = math.inf) -> None:
    """Calls a function that ends in a gradmesh_call. However this returns, the library is done with the arguments.

    After `patience` seconds it raises CancelledError.
    """
    if threading.current_thread() is not threading.main_thread() and patience == math.inf:
        return check(function(*args, None))
    lib, call, deadline = library(), c_uint64(), time.monotonic() + patience
    try:
        if (status := function(*args, byref(call))) == OK:
            while (status := lib.gradmesh_wait(call, _SLICE_MS)) == PENDING:
                if time.monotonic() > deadline:
                    status = lib.gradmesh_cancel(call)
                    break
    except BaseException:
        # No Python function is entered first, where a second Ctrl-C could strike. A spent handle does no harm.
        lib.gradmesh_cancel(call)
        raise
    if status != OK:
        raise error(status)


def acquire(function: Function, *args: object) -> int:
    """Runs a function that gives a handle to release. An interruption leaves nothing open."""
    handle = c_uint64()
    try:
        run(function, *args, byref(handle))
    except BaseException:
        library().gradmesh_release(handle)
        raise
    return handle.value


class Local:
    """A thing that means nothing outside its process."""

    __slots__ = ()

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            f"a gradmesh.{type(self).__name__} cannot be pickled or copied; "
            "pass on its target, name or folder, and open, find or load it there"
        )


class Call(Local, Generic[T]):
    """A pull, a push or a checkpoint that has been started. Until it is done, leave its arrays alone.

    It keeps them alive, and goes on even if it is dropped. An error that `wait` has not raised comes from the client's
    next `flush` or `close`.
    """

    __slots__ = ("_calls", "_error", "_handle", "_lent", "_lock", "_over", "_result", "_status")

    def __init__(self, calls: "Calls", result: T, lent: object) -> None:
        self._calls, self._result, self._lent = calls, result, lent
        self._handle, self._status, self._over = c_uint64(), list[int](), False
        self._error: Error | None = None
        self._lock = threading.RLock()  # only one thread may be told how it ended

    def done(self) -> bool:
        """Tells whether `wait` would return or raise at once."""
        return self._poll(0)

    def wait(self, timeout: float | None = None) -> T:
        """Returns the call's result, or raises its error, as often as it is asked.

        After `timeout` seconds it raises TimeoutError, and the call goes on. Ctrl-C ends the call and gives its arrays
        back; a push that has advanced `step` goes ahead from a copy.
        """
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        try:
            over = self._finish(deadline)
        except BaseException:
            self._cancel()
            raise
        if not over:
            raise TimeoutError(f"the call is not done after {timeout} s")
        if self._error is not None:
            if self._calls.failed.pop(self, None) and isinstance(self._error, RolledBackError):
                self._calls.tell(self._error)
            raise copy.copy(self._error)  # a traceback on the one that is kept would make a cycle
        return self._result

    def _finish(self, deadline: float) -> bool:
        while not self._poll(math.ceil(min(_SLICE_MS, max(0, deadline - time.monotonic()) * 1000))):
            if time.monotonic() >= deadline:
                return False
        return True

    def _poll(self, ms: int) -> bool:
        if self._over:
            return True
        lib = library()
        if not self._lock.acquire(timeout=ms / 1000):
            if lib.gradmesh_wait(0, 0) == FORKED:  # whoever holds the lock was left behind
                raise error(FORKED)
            return False
        try:
            return self._ask(map(lib.gradmesh_wait, [self._handle], [ms]))
        finally:
            self._lock.release()

    def _cancel(self) -> None:
        """Ends the call, with no error for a flush to report but a rollback."""
        if not self._over:
            self._ask(map(library().gradmesh_cancel, [self._handle]))
        if not isinstance(self._error, RolledBackError):
            self._calls.failed.pop(self, None)

    def _ask(self, answer: Iterator[int]) -> bool:
        """The library gives a call's status once, so it is fetched and stored in one step that no handler can divide."""
        if not self._status:
            self._status.extend(filter(PENDING.__ne__, answer))
        if not self._status:
            return False
        if self._status[0] == FORKED:
            raise error(FORKED) from None
        if self._status[0] != OK and self._error is None:
            # A stale handle means that another thread has cancelled it meanwhile.
            cause = CancelledError("the call was cancelled") if self._status[0] == HANDLE else error(self._status[0])
            self._calls.failed[self] = self._error = self._calls.describe(cause)
        self._lent = None
        self._calls.running.pop(self, None)
        self._calls.writing.pop(self, None)
        self._over = True
        return True


class Calls:
    """A client's started calls, oldest first. They are here so that dropping one frees nothing that is lent."""

    def __init__(self) -> None:
        self.running: dict[Call[Any], None] = {}
        self.writing: dict[Call[Any], None] = {}  # checkpoints, for which only closing waits
        self.failed: dict[Call[Any], Error] = {}  # and not yet reported
        self.client = 0  # its handle
        self.on_rollback: Callable[[RolledBackError], None] | None = None

    def run(self, function: Function, *args: object, patience: float = math.inf) -> None:
        """Is `run`, for a function of the client's."""
        self._check()
        try:
            run(function, *args, patience=patience)
        except RolledBackError as rollback:
            self.tell(self.describe(rollback))
            raise

    def start(self, function: Function, args: tuple[object, ...], result: T, lent: object, checkpoint: bool = False) -> Call[T]:
        among = self.writing if checkpoint else self.running
        for old in tuple(among):
            if not old.done():
                break
        self._check()
        call = Call(self, result, lent)
        try:
            with call._lock:
                among[call] = None
                check(function(*args, byref(call._handle)))
        except BaseException as failure:
            call._cancel()
            if isinstance(failure, RolledBackError):
                self.tell(self.describe(failure))
            raise
        return call

    def finish(self, deadline: float = math.inf) -> bool:
        """Waits for them all, and tells whether that was in time. Ctrl-C leaves them running."""
        return all(call._finish(deadline) for call in tuple(self.running))

    def cancel(self) -> None:
        for call in (*self.running, *self.writing):
            call._cancel()

    def report(self) -> None:
        """Raises the first error that nobody has seen, and forgets the rest."""
        self._check()
        errors = [e for call in tuple(self.failed) if (e := self.failed.pop(call, None))]
        if errors:
            raise copy.copy(errors[0])

    def describe(self, failure: E) -> E:
        """Gives a rollback its step and meta."""
        if isinstance(failure, RolledBackError):
            with contextlib.suppress(ClosedError):
                failure.step, failure.meta = read_checkpoint(library().gradmesh_rolled_back, self.client)
        return failure

    def _check(self) -> None:
        """The library goes on once it has given a rollback to a mere look at a call, but the script has yet to hear of it."""
        for failure in tuple(self.failed.values()):
            if isinstance(failure, RolledBackError):
                self.tell(failure)
                raise copy.copy(failure)

    def tell(self, rollback: RolledBackError) -> None:
        """Comes before a rollback is raised. The other calls that it has ended are not reported again."""
        deadline = time.monotonic() + 1  # they are over, unless another thread has started one since
        for call in (*self.running, *self.writing):
            call._finish(deadline)
        self.failed.clear()
        if self.on_rollback is not None:
            self.on_rollback(rollback)
