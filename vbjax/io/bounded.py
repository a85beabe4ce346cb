"""Reads a vector from an HDF5 file that cannot be trusted, in memory proportional to the file's size."""

import zlib
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

LARGEST_FILE = 16 * 2**30  # bytes
EXPANSION, ALLOWANCE = 8, 2**22  # a vector may take this many times the file's size, and this much more

SHUFFLE, DEFLATE, CHECKSUM = h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_FLETCHER32


def largest_vector(file_size: int) -> int:
    return EXPANSION * file_size + ALLOWANCE


def require_within_limit(size: int, path: object) -> None:
    if size > LARGEST_FILE:
        raise ValueError(
            f"{path}: it takes {size / 2**30:.1f} GiB, and the limit is {LARGEST_FILE // 2**30} GiB. Keep a study of "
            "this size in a checkpoint."
        )


def read_vector(file: h5py.File, name: str, dtype: Any, file_size: int) -> NDArray[Any]:
    """HDF5 would otherwise follow links to other files, load plug-ins, and unpack whatever it is told to."""
    if not isinstance(file.get(name, getlink=True), h5py.HardLink) or not isinstance(
        vector := file[name], h5py.Dataset
    ):
        raise ValueError(f"it does not itself hold {name!r}")
    if vector.is_virtual or vector.external or vector.ndim != 1 or vector.dtype != np.dtype(dtype):
        raise ValueError(f"its {name!r} is not a plain vector")
    settings = vector.id.get_create_plist()
    filters = [settings.get_filter(index)[0] for index in range(settings.get_nfilters())]
    if filters != [known for known in (SHUFFLE, DEFLATE, CHECKSUM) if known in filters]:
        raise ValueError(f"its {name!r} is packed in an unknown way")
    chunk_bytes = vector.chunks[0] * vector.dtype.itemsize if vector.chunks else 0
    if max(vector.nbytes, chunk_bytes) > largest_vector(file_size):
        raise ValueError(f"its {name!r} would unpack to over {EXPANSION} times the file's size")
    if DEFLATE in filters:
        chunks: list[Any] = []
        vector.id.chunk_iter(chunks.append)
        for chunk in chunks:
            packed = vector.id.read_direct_chunk(chunk.chunk_offset)[1]
            try:
                unpacked = zlib.decompressobj().decompress(packed, chunk_bytes + 1)
            except zlib.error as error:
                raise ValueError(f"its {name!r} cannot be unpacked") from error
            if len(unpacked) > chunk_bytes:
                raise ValueError(f"its {name!r} unpacks to more than it declares")
    return vector[()]
