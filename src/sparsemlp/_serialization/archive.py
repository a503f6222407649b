"""The container: an uncompressed ZIP file of one JSON document and NumPy arrays."""

import json
import math
import os
import shutil
import uuid
import zipfile
from collections.abc import Mapping
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from sparsemlp._validation import Array

FORMAT = "sparsemlp"
VERSION = 3
DOCUMENT = "model.json"
# Parsed JSON can take 30 times its size. This limit allows about ten million column names.
MAX_DOCUMENT_BYTES = 2**28
# Booleans, integers, floats, text, bytes, dates and durations.
STORED_DTYPE_KINDS = "biufUSMm"


def write_archive(path: Path, document: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
    """Replace the file atomically, so that a failure leaves the old one as it was."""
    text = json.dumps({"format": FORMAT, "version": VERSION, **document}, allow_nan=False).encode()
    _check_document_size(len(text))
    target = path.resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {path}: {target.parent} is not a directory.")
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot save to {path}: it exists and is not a regular file.")
    temporary_path = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with open(temporary_path, "xb") as file:
            if target.exists():
                shutil.copymode(target, temporary_path)
            # A bare ZipInfo has a fixed date, so equal models give equal files.
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr(zipfile.ZipInfo(DOCUMENT), text)
                for name, array in arrays.items():
                    with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                        npy.write_array(member, array, version=(1, 0), allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary_path, target)
    finally:
        temporary_path.unlink(missing_ok=True)


def read_archive(file: BinaryIO) -> tuple[dict[str, Any], dict[str, Array]]:
    """The document and the arrays by name. The arrays take no more memory than the file's size."""
    try:
        with zipfile.ZipFile(file) as archive:
            members = {member.filename: member for member in archive.infolist()}
            if DOCUMENT not in members:
                raise ValueError(f"it has no {DOCUMENT}, so sparsemlp.save did not write it.")
            size = os.fstat(file.fileno()).st_size
            document = _read_document(archive, members.pop(DOCUMENT), size)
            _check_member_sizes(list(members.values()), size)
            return document, {name: _read_array(name, archive.read(name)) for name in members}
    # zipfile raises OSError for a corrupt offset, and RuntimeError for a corrupt flag.
    except (zipfile.BadZipFile, EOFError, OSError, RuntimeError) as error:
        raise ValueError(f"it is truncated, damaged or not a saved model ({error}).") from None


def _check_document_size(n_bytes: int) -> None:
    if n_bytes > MAX_DOCUMENT_BYTES:
        raise ValueError(
            f"the model's names, labels and parameters take {n_bytes:,} bytes of JSON, and the "
            f"limit is {MAX_DOCUMENT_BYTES:,}."
        )


def _check_member_sizes(members: list[zipfile.ZipInfo], file_size: int) -> None:
    if any(member.compress_type != zipfile.ZIP_STORED for member in members):
        raise ValueError("its members are compressed, which sparsemlp.save never does.")
    declared_size = sum(max(member.file_size, member.compress_size) for member in members)
    if declared_size > file_size:
        raise ValueError(f"it claims to hold {declared_size:,} bytes, but has only {file_size:,}.")


def _read_document(
    archive: zipfile.ZipFile, member: zipfile.ZipInfo, file_size: int
) -> dict[str, Any]:
    _check_document_size(member.file_size)
    _check_member_sizes([member], file_size)
    try:
        document = json.loads(archive.read(member))
    except ValueError as error:
        raise ValueError(f"its {DOCUMENT} is not valid JSON ({error}).") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f"its {DOCUMENT} does not describe a sparsemlp model.")
    version = document.get("version")
    if type(version) is not int or version < 1:
        raise ValueError(f"its format version is {version!r:.40}, not a positive integer.")
    if version > VERSION:
        raise ValueError(
            f"it has format version {version}, and this release reads up to {VERSION}. "
            "Upgrade sparsemlp."
        )
    return document


def _read_array(name: str, content: bytes) -> Array:
    """Unlike `numpy.load`, this allocates only after the header has matched the data."""
    stream = BytesIO(content)
    try:
        npy.read_magic(stream)
        shape, fortran_order, dtype = npy.read_array_header_1_0(stream)
    # A malformed header raises whatever Python's tokenizer and parser do.
    except Exception as error:
        raise ValueError(f"its member {name!r} is not a NumPy array ({error}).") from None
    if dtype.kind not in STORED_DTYPE_KINDS:
        raise ValueError(f"its array {name!r} holds {dtype} values, which are not plain data.")
    data = memoryview(content)[stream.tell() :]
    if math.prod(shape) * dtype.itemsize != len(data):
        raise ValueError(f"its array {name!r} claims the shape {shape} in {len(data):,} bytes.")
    values = np.frombuffer(data, dtype).astype(dtype.newbyteorder("="))
    return values.reshape(shape, order="F" if fortran_order else "C")
