"""Writing a file so that a reader sees the old one or the new one, never a part."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pltree.errors import LimitError, OptionError


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield an empty file beside `path`, which replaces `path` only if the block succeeds."""
    final = Path(os.path.realpath(Path(path).expanduser()))
    if final.exists() and not final.is_file():
        raise OptionError(f"Cannot write {os.fspath(path)!r}: it is a folder or a device. Name a file.")
    draft = final.with_name(f".pltree-{secrets.token_hex(8)}.tmp")
    try:
        draft.touch(exist_ok=False)
    except OSError as error:
        raise OptionError(
            f"Cannot write {os.fspath(path)!r}: {error.strerror}. Name a file in a folder you can write to."
        ) from error
    try:
        yield draft
        if final.exists():
            draft.chmod(final.stat().st_mode)
        draft.replace(final)
    finally:
        draft.unlink(missing_ok=True)


def cannot_write(folder: Path, error: Exception) -> LimitError:
    return LimitError(
        f"Cannot write scratch files in {folder}: {error}. "
        "Free some space there, or choose another folder with temp_dir= (--temp-dir)."
    )
