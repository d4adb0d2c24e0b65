"""The exceptions. Each is an `Error`, and also the built-in type that Python code would expect."""

import linecache as _linecache


class Error(Exception):
    """A wrong call, or a failure on a worker. Programs should go by the type or the code."""

    code: str = "invalid_argument"
    """Such as "out_of_memory": the codes of the C++ library and the wire."""
    op: str = ""
    """The op that failed first, which may be far upstream of the tensor that was fetched."""
    worker: str = ""
    """The worker at fault."""
    origin: tuple[str, int] | None = None
    """The file and line that issued that op."""


class InvalidArgumentError(Error, ValueError):
    """The call is wrong."""


class DTypeError(InvalidArgumentError, TypeError):
    """The op isn't defined for an operand's dtype."""


class OutOfRangeError(InvalidArgumentError, IndexError):
    """An index or an axis is out of range."""


class ScalarOverflowError(InvalidArgumentError, OverflowError):
    """A Python integer doesn't fit the tensor's dtype."""


class OpFailedError(Error, ValueError):
    """An op ran, and failed on its data."""


class DivisionByZeroError(OpFailedError, ZeroDivisionError):
    """An integer was divided by zero."""


class OutOfMemoryError(Error, MemoryError):
    """The message gives the bytes wanted, the bytes used and the limit."""


class CancelledError(Error):
    """The op's scope was cancelled."""


class DeadlineExceededError(Error, TimeoutError):
    """The op's scope ran out of time, or a worker didn't answer in time."""


class SkippedError(Error):
    """A save or a publication followed a failure that nothing had raised. `sync` raises that."""


class NotFoundError(Error, FileNotFoundError, LookupError):
    """There is no such file, tensor in a file, or published name."""


class PermissionDeniedError(Error, PermissionError):
    """A token, role or certificate is wrong, or a path leaves the worker's data_dir."""


class FileError(Error, OSError):
    """A file is malformed, or couldn't be read or written."""


class WorkerLostError(Error, ConnectionError):
    """A worker is unreachable or has restarted, or the session on it has been closed."""


class DrainingError(WorkerLostError):
    """An operator is emptying the worker: it refused a session, or ended one at the deadline."""


class DeviceLostError(Error):
    """A GPU has failed for good, with all its tensors. Its worker's other devices go on."""


# In the order of opchain::Cause.
_BY_CAUSE = (None, DTypeError, OutOfRangeError, ScalarOverflowError, DivisionByZeroError)
_BY_CODE: dict[str, type[Error]] = {
    "invalid_argument": InvalidArgumentError,
    "failed": OpFailedError,
    "out_of_memory": OutOfMemoryError,
    "cancelled": CancelledError,
    "deadline_exceeded": DeadlineExceededError,
    "skipped": SkippedError,
    "not_found": NotFoundError,
    "permission_denied": PermissionDeniedError,
    "io": FileError,
    "bad_file": FileError,
    "worker_lost": WorkerLostError,
    "worker_restarted": WorkerLostError,
    "session_closed": WorkerLostError,
    "device_lost": DeviceLostError,
    "draining": DrainingError,
}


def _make_error(
    code: str, cause: int, message: bytes, op: str, worker: str, origin: tuple[str, int] | None
) -> Error:
    text = message.decode(errors="backslashreplace")
    if origin is not None:
        first, newline, rest = text.partition("\n")
        source = _linecache.getline(*origin).strip()
        place = f'\n  The op was issued in file "{origin[0]}", line {origin[1]}'
        text = first + place + (f"\n    {source}" if source else "") + newline + rest
    error = (_BY_CAUSE[cause] or _BY_CODE.get(code, Error))(text)
    error.code, error.op, error.worker, error.origin = code, op, worker, origin
    return error
