"""JSON values and arrays in one zip file: `manifest.json`, then `0.npy`, `1.npy`, ...

Nothing is compressed. Draws would hardly shrink, and a small file can't unpack into a huge one.
"""

import io
import json
import os
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from bayeskit._internal.atomic_write import open_atomically
from bayeskit._internal.version import __version__

FORMAT_VERSION = 2
MAX_BYTES = 8 * 2**30
_MANIFEST = "manifest.json"
_ARRAY = "__array__"


def write(content: Mapping[str, Any], path: str | os.PathLike[str]) -> None:
    arrays: list[np.ndarray] = []

    def encode_value(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            raise TypeError(f"A {type(value).__name__} is neither an array nor a JSON value.")
        arrays.append(value)
        return {_ARRAY: f"{len(arrays) - 1}.npy"}

    header = {"format": "bayeskit", "version": FORMAT_VERSION, "written_by": __version__}
    manifest = json.dumps({**header, **content}, default=encode_value, indent=1)
    with open_atomically(path) as file:
        with zipfile.ZipFile(file, "w") as archive:
            # A bare ZipInfo has no timestamp, so equal fits give equal files.
            archive.writestr(zipfile.ZipInfo(_MANIFEST), manifest)
            for number, array in enumerate(arrays):
                with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)
        _check_size(file.tell(), path)


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    if not Path(path).is_file():
        raise ValueError(f"There is no file {path}.")
    size = Path(path).stat().st_size
    _check_size(size, path)
    with open(path, "rb") as file:
        with wrap_read_errors(path):
            archive = zipfile.ZipFile(file)
            members = archive.infolist()
            if (
                any(m.compress_type for m in members)
                or sum(m.compress_size for m in members) > size
            ):
                raise ValueError("its contents are compressed, or larger than the file")
            manifest = archive.read(_MANIFEST)
            header = json.loads(manifest)
            if header["format"] != "bayeskit" or int(header["version"]) < 1:
                raise ValueError("its header is wrong")
        if header["version"] not in range(1, FORMAT_VERSION + 1):
            raise ValueError(
                f"{path} has format {header['version']}, from a newer bayeskit; this one reads "
                f"formats up to {FORMAT_VERSION}. Upgrade bayeskit to open it."
            )

        @cache
        def read_array(name: str) -> np.ndarray:
            values = np.lib.format.read_array(io.BytesIO(archive.read(name)), allow_pickle=False)
            if values.itemsize == 0:  # any number of these would fit in the file
                raise ValueError(f"{name} is not an array of values")
            return values

        with wrap_read_errors(path):
            return json.loads(
                manifest, object_hook=lambda v: read_array(v[_ARRAY]) if _ARRAY in v else v
            )


@contextmanager
def wrap_read_errors(path: str | os.PathLike[str]) -> Iterator[None]:
    """Corrupt bytes can raise in any step of reading, so every error is attributed to the file."""
    try:
        yield
    except ImportError:
        raise
    except Exception as error:
        raise ValueError(
            f"{path} is damaged, or is not a file that bayeskit saved ({str(error)[:200]})."
        ) from error


def _check_size(size: int, path: str | os.PathLike[str]) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"{path} is past the limit of {MAX_BYTES // 2**30} GiB for a saved fit.")
