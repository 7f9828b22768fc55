"""Users' arrays, as memory that the library can read and write. One that is fit already is never copied."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gradmesh._errors import DTypeError, InvalidError, RangeError, ShapeError

Array = NDArray[Any]
Shape = tuple[int, ...]

_INT64, _UINT64 = np.dtype(np.int64), np.dtype(np.uint64)


def as_array(data: ArrayLike, what: str) -> Array:
    """Like `np.asarray`, but a list of integers stays exact, if need be as objects."""
    if type(data) is np.ndarray:
        return data
    if hasattr(data, "mask") and np.ma.is_masked(data):
        raise InvalidError(f"{what}: some elements are masked; fill them or leave them out")
    try:
        array = np.asarray(data)
    except ValueError as e:
        raise ShapeError(f"{what}: {e}") from None
    # NumPy makes floats of [-1, 2**63], and of [np.uint64(1), 2].
    if array.dtype.kind == "f" and isinstance(data, list | tuple) and _are_integers(exact := np.array(data, object)):
        return exact
    return array


def _are_integers(objects: Array) -> bool:
    return all(isinstance(x, int | np.integer) and not isinstance(x, bool) for x in objects.flat)


def _plain(array: Array, dtype: np.dtype[Any]) -> Array:
    flags = array.flags
    return array if array.dtype == dtype and flags.c_contiguous and flags.aligned else array.astype(dtype, order="C")


def as_ids(data: ArrayLike, what: str) -> Array:
    """Returns 64-bit integers. A negative id has the bits of id + 2**64, and so names that row."""
    array = as_array(data, what)
    kind = array.dtype.kind
    if kind in "iu" or array.size == 0:
        return _plain(array, _INT64 if kind == "i" else _UINT64)
    if kind != "O" or not _are_integers(array):
        advice = "; floats may have lost digits, so convert them yourself" if kind == "f" else ""
        raise DTypeError(f"{what}: the ids are of type {array.dtype}; want integers{advice}")
    numbers = [int(x) for x in array.flat]
    for x in (min(numbers), max(numbers)):
        if not -(2**63) <= x < 2**64:
            raise RangeError(f"{what}: the id {x} does not fit in 64 bits")
    return np.array([x % 2**64 for x in numbers], _UINT64).reshape(array.shape)


def as_values(data: ArrayLike, dtype: np.dtype[Any], shape: Shape, what: str) -> Array:
    """Returns values of a parameter's type. A float type rounds them; an integer type must hold them exactly."""
    array = as_array(data, what)
    if array.shape != shape:
        if array.size > 0 or 0 not in shape:  # [] stands for no rows of any width
            raise ShapeError(f"{what}: got shape {array.shape}, want {shape}")
        return np.empty(shape, dtype)
    if array.dtype != dtype:
        if array.dtype.kind not in "biuf" and not (array.dtype.kind == "O" and _are_integers(array)):
            raise DTypeError(f"{what}: the values are of type {array.dtype}; want real numbers")
        if dtype.kind != "f" and array.size > 0:
            _check_fit(array, dtype, what)
    return _plain(array, dtype)


def _check_fit(array: Array, dtype: np.dtype[Any], what: str) -> None:
    if array.dtype.kind == "f" and not (whole := np.isfinite(array) & (array == np.trunc(array))).all():
        raise DTypeError(f"{what}: the type is {dtype}, and {array[~whole].flat[0]} is not an integer")
    limits = np.iinfo(dtype)
    for x in (int(array.min()), int(array.max())):
        if not limits.min <= x <= limits.max:
            raise RangeError(f"{what}: {x} does not fit in {dtype}")


def as_out(out: Array | None, dtype: np.dtype[Any], shape: Shape, what: str) -> Array:
    """Returns a new array, or `out` if the library can write straight into it."""
    if out is None:
        return np.empty(shape, dtype)
    if not isinstance(out, np.ndarray):
        raise DTypeError(f"{what}: out is of type {type(out).__name__}; want a NumPy array")
    if out.dtype != dtype:
        raise DTypeError(f"{what}: out is of type {out.dtype}, want {dtype}")
    if out.shape != shape:
        raise ShapeError(f"{what}: out has shape {out.shape}, want {shape}")
    if not out.flags.carray:
        raise InvalidError(f"{what}: out must be writable, aligned and C-contiguous")
    return out
