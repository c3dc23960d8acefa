"""Reading a pickle of lists and numeric arrays, without running anything that it names.

Not even numpy's own loaders are called, since they trust their input. Stand-ins take the bytes.
"""

import pickle
from pathlib import Path
from typing import Any

import numpy as np


def load_plain(path: Path) -> Any:
    """Arrays come as objects that `np.asarray` takes. Raises ValueError for anything else."""
    with path.open("rb") as stream:
        try:
            return _Unpickler(stream, encoding="latin1").load()
        except Exception as error:  # a damaged pickle can raise nearly anything
            raise ValueError(str(error) or "it is not a pickle") from None


class _Dtype:
    def __init__(self, code: str, *_: object) -> None:
        self.dtype = np.dtype(str(code))
        if self.dtype.kind not in "biufUS":
            raise ValueError(f"it holds arrays of {self.dtype}, not of numbers")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array:
    def __init__(self, *_: object) -> None:
        self.values = np.empty(0)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, dtype, is_fortran, data = state[-4:]
        self.values = _from_buffer(data, dtype, shape, "F" if is_fortran else "C")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype)


def _from_buffer(data: bytes | str, dtype: _Dtype, shape: Any, order: Any) -> np.ndarray:
    return np.frombuffer(_bytes(data), dtype.dtype).reshape(shape, order=order)


def _bytes(data: bytes | str = b"", *_: object) -> bytes:
    """Python 2 wrote bytes as text, and protocol 2 still does."""
    return data.encode("latin1") if isinstance(data, str) else bytes(memoryview(data))


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        stand_ins: dict[tuple[str, str], Any] = {
            ("numpy", "dtype"): _Dtype,
            ("numpy", "ndarray"): _Array,
            ("numpy", "_reconstruct"): _Array,
            ("numpy", "_frombuffer"): _from_buffer,
            ("numpy", "scalar"): lambda dtype, data: _from_buffer(data, dtype, (), "C").item(),
            ("_codecs", "encode"): _bytes,
            ("__builtin__", "bytes"): _bytes,
            ("detectron2", "BoxMode"): lambda mode: mode,
        }
        if (key := (module.partition(".")[0], name)) not in stand_ins:
            raise ValueError(f"it names {module}.{name}, and only lists and arrays are read")
        return stand_ins[key]
