"""Python values as JSON. A type that JSON lacks becomes an object whose one key names the type."""

import math
from collections.abc import Mapping
from functools import partial
from inspect import signature
from typing import Any

import numpy as np
from sklearn import model_selection

from sparsemlp._serialization.archive import STORED_DTYPE_KINDS, VERSION
from sparsemlp._serialization.placeholders import NotStored, Unsaved
from sparsemlp._serialization.records import SCHEMAS_BY_CLASS, SCHEMAS_BY_NAME
from sparsemlp._validation import Array

# Each of these keeps its constructor's arguments as attributes, and nothing else.
SPLITTERS = {
    name: getattr(model_selection, name)
    for name in (
        "GroupKFold",
        "GroupShuffleSplit",
        "KFold",
        "LeaveOneGroupOut",
        "LeaveOneOut",
        "PredefinedSplit",
        "ShuffleSplit",
        "StratifiedGroupKFold",
        "StratifiedKFold",
        "StratifiedShuffleSplit",
        "TimeSeriesSplit",
    )
}


def encode_value(value: Any, arrays: dict[str, Array]) -> Any:
    """The JSON value of `value`, whose arrays are added to `arrays`. TypeError if it has none."""
    encode = partial(encode_value, arrays=arrays)
    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        value = float(value) if isinstance(value, np.floating) else value.item()
    if value is None or type(value) in (bool, int, str):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else {"float": str(value)}
    # Before tuples, since a record may be a named tuple.
    if (schema := SCHEMAS_BY_CLASS.get(type(value))) is not None:
        entries = {key: encode(item) for key, item in schema.to_entries(value).items()}
        return {"record": [schema.name, entries]}
    if isinstance(value, list | range | set | frozenset):
        return [encode(item) for item in value]
    if isinstance(value, tuple):
        return {"tuple": encode(list(value))}
    if isinstance(value, Mapping):
        return {"dict": [encode(list(pair)) for pair in value.items()]}
    if isinstance(value, Unsaved):
        return {"unsaved": value.description}
    if isinstance(value, NotStored):
        return {"not_stored": value.purpose}
    if type(value) in SPLITTERS.values():
        names = signature(type(value)).parameters
        arguments = {name: encode(getattr(value, name)) for name in names}
        return {"splitter": [type(value).__name__, arguments]}
    if hasattr(value, "__array__") and np.ndim(array := np.asarray(value)):
        if array.dtype.kind in STORED_DTYPE_KINDS:
            name = f"{len(arrays)}.npy"
            arrays[name] = array
            return {"array": name}
        if array.ndim == 1:
            return {"objects": encode(array.tolist())}
    raise TypeError(f"{value!r:.80} is a {type(value).__name__}, which is not plain data.")


def decode_value(json_value: Any, arrays: dict[str, Array], version: int = VERSION) -> Any:
    """The inverse of `encode_value`, for a file of format `version`.

    It removes each array from `arrays`, so that none is used twice.
    """
    decode = partial(decode_value, arrays=arrays, version=version)
    match json_value:
        case None | bool() | int() | float() | str():
            return json_value
        case list():
            return [decode(item) for item in json_value]
        case {"float": "inf" | "-inf" | "nan" as text}:
            return float(text)
        case {"tuple": list(items)}:
            return tuple(decode(items))
        case {"dict": list(pairs)}:
            return dict(decode(pairs))
        case {"unsaved": str(description)}:
            return Unsaved(description)
        case {"not_stored": str(purpose)}:
            return NotStored(purpose)
        case {"splitter": [str(name), dict(arguments)]} if name in SPLITTERS:
            return SPLITTERS[name](**{key: decode(item) for key, item in arguments.items()})
        case {"record": [str(name), dict(entries)]} if name in SCHEMAS_BY_NAME:
            decoded_entries = {key: decode(item) for key, item in entries.items()}
            return SCHEMAS_BY_NAME[name].build_record(decoded_entries, version)
        case {"array": str(name)}:
            if name not in arrays:
                raise ValueError(f"its array {name!r} is missing or used twice.")
            return arrays.pop(name)
        case {"objects": list(items)}:
            return np.fromiter(decode(items), object, len(items))
    raise ValueError(
        f"it holds the value {json_value!r:.80}, of a type that this release does not know."
    )
