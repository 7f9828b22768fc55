"""Predicting in this process, with a model that the trainer wrote."""

import os
import re
import unicodedata
import weakref
from collections.abc import Mapping, Sequence
from ctypes import byref, c_char_p, c_size_t
from pathlib import Path
from typing import Any

import numpy as np

from gradmesh._arrays import Array
from gradmesh._calls import Local, acquire, run
from gradmesh._errors import InvalidError, NotFoundError
from gradmesh._frames import cells, is_frame, names_of, series_cells
from gradmesh._library import TASKS, Column, Function, ModelInfo, StrPath, c_path, c_settings, check, library, read_text

_FLOATS_AT_ONCE = 1 << 18


class Model(Local):
    """A trained model in memory, from `load`. Any thread may use it.

    Attributes:
        dir: the folder that it came from.
        task: "binary", "multiclass", "regression" or "ranking".
        columns: the names of the columns that it reads.
        classes: the labels, as text: negative then positive for a binary model, and none for a regression or a ranking.
        digest: the SHA-256 digest of its values.
    """

    def __init__(self, dir: StrPath) -> None:
        lib, info = library(), ModelInfo()
        self._handle = acquire(lib.gradmesh_model_load, c_path(dir), None)
        self._finalizer = weakref.finalize(self, lib.gradmesh_release, self._handle)
        check(lib.gradmesh_model_describe(self._handle, byref(info)))
        self.dir: Path = Path(dir)
        self.task: str = TASKS[info.task]
        self.columns: tuple[str, ...] = tuple(self._text(lib.gradmesh_model_column, i) for i in range(info.columns))
        self.classes: tuple[str, ...] = tuple(self._text(lib.gradmesh_model_class, i) for i in range(info.classes))
        self.digest: str = info.digest.decode()
        self._width: int = info.width

    def _text(self, function: Function, index: int) -> str:
        return read_text(lambda text: check(function(self._handle, index, text)))

    def __repr__(self) -> str:
        return f"<gradmesh.Model {str(self.dir)!r} task={self.task} digest={self.digest[:12]}>"

    def __enter__(self) -> "Model":
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def close(self) -> None:
        """Frees its memory now, as dropping it would."""
        self._finalizer()

    def predict(self, data: Any, *, skip_bad_rows: int = 0) -> Array:
        """Returns a float32 for each row, in order, equal to the bit to that of `gradmesh predict`.

        It is the probability of the positive class, the value, or the score. A multiclass model gives a row of probabilities,
        in the order of `classes`.

        Args:
            data: a file, a folder or a glob, or a list of them; a DataFrame; or a list of rows that map names to values.
            skip_bad_rows: how many bad rows of files get NaN, before one raises an error.
        """
        items = data if isinstance(data, list | tuple) else [data]
        if items and all(isinstance(item, str | os.PathLike) for item in items):
            flat = self._predict_files(items, skip_bad_rows)
        elif skip_bad_rows:
            raise InvalidError("predict: skip_bad_rows is only for files")
        elif is_frame(data):
            flat = self._predict_cells(len(data), _frame_columns(data, self.columns))
        elif items is data and all(isinstance(row, Mapping) for row in items):
            flat = self._predict_cells(len(items), [_row_column(items, name) for name in self.columns])
        else:
            raise TypeError(f"predict: data is of type {type(data).__name__}; want paths, a pandas DataFrame or a list of dicts")
        return flat.reshape(-1, self._width) if self.task == "multiclass" else flat

    def _predict_files(self, paths: Sequence[StrPath], skip_bad_rows: int) -> Array:
        lib, rows, parts = library(), c_size_t(), list[Array]()
        c_paths = (c_char_p * len(paths))(*map(c_path, paths))
        options = c_settings("predict", skip_bad_rows=skip_bad_rows)
        reader = acquire(lib.gradmesh_model_read, self._handle, c_paths, len(paths), options)
        try:
            room = np.empty((_FLOATS_AT_ONCE // self._width, self._width), np.float32)
            while not parts or rows.value == len(room):
                run(lib.gradmesh_reader_predict, reader, room.ctypes.data, room.size, byref(rows))
                parts.append(room[: rows.value].flatten())
        finally:
            lib.gradmesh_release(reader)
        return np.concatenate(parts)

    def _predict_cells(self, rows: int, packed: list[bytes]) -> Array:
        out = np.empty(rows * self._width, np.float32)
        columns = (Column * len(packed))(
            *(Column(name.encode(), p, len(p)) for name, p in zip(self.columns, packed, strict=True))
        )
        run(library().gradmesh_model_predict, self._handle, columns, len(packed), rows, out.ctypes.data, out.size)
        return out


def load(dir: StrPath) -> Model:
    """Verifies the model that `train` or `gradmesh train` wrote to a folder, and reads it into memory."""
    return Model(dir)


def _pack(texts: list[str], name: str) -> bytes:
    whole = "\0".join([*texts, ""])
    if whole.count("\0") != len(texts):
        row = next(i for i, text in enumerate(texts, 1) if "\0" in text)
        raise InvalidError(f"predict: row {row}, column {name!r}: the text has a NUL character")
    return whole.replace("\r\n", "\n").encode(errors="surrogatepass")  # as a file's reader does


def _fold(name: str) -> str:
    return re.sub("[ _-]", "", unicodedata.normalize("NFC", name).lower())


def _find(wanted: str, names: list[str]) -> int | None:
    """Matches as in a file: exactly, or else the only name that differs in no more than case, spaces, _ and -."""
    if wanted in names:
        return names.index(wanted)
    alike = [i for i, name in enumerate(names) if _fold(name) == _fold(wanted) != ""]
    if not alike and re.fullmatch("c[1-9][0-9]*", wanted):  # without a header, we count from c1 and pandas from 0
        alike = [i for i, name in enumerate(names) if name == str(int(wanted[1:]) - 1)]
    return alike[0] if len(alike) == 1 else None


def _frame_columns(frame: Any, wanted: Sequence[str]) -> list[bytes]:
    names, levels, packed = names_of(frame), ["" if level is None else str(level) for level in frame.index.names], []
    for name in wanted:
        if (i := _find(name, names)) is not None:
            series = frame.iloc[:, i]
        elif (i := _find(name, levels)) is not None:
            series = frame.index.get_level_values(frame.index.names[i])
        else:
            raise NotFoundError(f"predict: the DataFrame has no column {name!r} among {names!r:.400}")
        packed.append(_pack(series_cells(series, name), name))
    return packed


def _row_column(rows: Sequence[Mapping[str, object]], name: str) -> bytes:
    for i, row in enumerate(rows, 1):
        if name not in row:
            raise NotFoundError(f"predict: row {i} has no column {name!r}; give None for a missing value")
    return _pack(cells((row[name] for row in rows), name), name)
