"""Atomic file replacement."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def open_atomically(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` only if the block completes.

    Parameters
    ----------
    path : str or path-like
        The destination. An `OSError` names it instead of the temporary file.

    Yields
    ------
    BinaryIO
        The temporary file.
    """
    target = check_writable(path)
    temporary_path = target.with_name(f".{secrets.token_hex(8)}.part")
    try:
        with temporary_path.open("xb") as file:
            if target.exists():
                temporary_path.chmod(target.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error
    finally:
        temporary_path.unlink(missing_ok=True)


def check_writable(path: str | os.PathLike[str]) -> Path:
    """Raise a ValueError if `path` can't be written, so that a long job fails before it starts.

    Parameters
    ----------
    path : str or path-like
        The destination.

    Returns
    -------
    pathlib.Path
        The resolved path.
    """
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise ValueError(f"Can't write {path}: the directory {target.parent} does not exist.")
    if target.exists() and not target.is_file():
        raise ValueError(f"Can't write {path}: it is not a regular file.")
    if not os.access(target.parent, os.W_OK):
        raise ValueError(f"Can't write {path}: the directory {target.parent} is read-only.")
    if target.exists() and not os.access(target, os.W_OK):
        raise ValueError(f"Can't write {path}: the file is read-only.")
    return target
