"""Writing a file whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def writable_target(path: str | os.PathLike[str]) -> Path:
    """The file that ``path`` names, through any links. Raises if it may not be replaced."""
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: its folder does not exist.")
    if os.fspath(path).endswith(os.sep) or (os.path.lexists(target) and not target.is_file()):
        raise OSError(f"Cannot write {path}: it is not a regular file.")
    if not all(os.access(each, os.W_OK) for each in (target.parent, target) if each.exists()):
        raise PermissionError(f"Cannot write {path}: it or its folder is read-only.")
    return target


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A temporary path with the same suffix, which replaces ``path`` if the block succeeds.

    A file that is replaced keeps its permissions.
    """
    target = writable_target(path)
    temporary = target.with_name(f".{os.urandom(4).hex()}-{Path(path).name[-50:]}")
    try:
        # What replaces a private file is private while it is written, too.
        temporary.touch(0o600 if target.exists() else 0o666, exist_ok=False)
        yield temporary
        with temporary.open("ab") as file:
            os.fsync(file.fileno())
        if target.exists():
            with suppress(PermissionError, AttributeError):  # not our group; or Windows
                os.chown(temporary, -1, target.stat().st_gid)
            shutil.copymode(target, temporary)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
