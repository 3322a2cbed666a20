"""Replacing a file all at once, or not at all."""

import contextlib
import errno
import functools
import os
import secrets
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

_ANYONE, _OWNER_ONLY = 0o666, 0o600  # before the umask
_ACCESS_LIST = "system.posix_acl_access"


@contextlib.contextmanager
def atomic_write(path: str | os.PathLike[str], *, private: bool = False) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` once the block has ended without an error.

    A link is followed, and the file is never open to anyone whom the old one shut out. A `private`
    file is its owner's alone, and takes nothing from what was there, not even where a link led.
    """
    target = Path(path if private else os.path.realpath(path))
    inherits = not private and target.exists()
    if inherits and not target.is_file():
        raise ValueError(f"cannot write {os.fspath(path)}: it is not a regular file")
    draft = target.with_name(f".topi-ext-{secrets.token_hex(8)}.tmp")
    mode = _OWNER_ONLY if private else _ANYONE
    try:
        if inherits:
            mode = target.stat().st_mode & _OWNER_ONLY
        with open(draft, "x+b", opener=functools.partial(os.open, mode=mode)) as file:
            yield file
            file.flush()
            if not private and target.exists():
                _copy_access(target, file.fileno())
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def _copy_access(old: Path, new: int) -> None:
    """The owner, group, mode and access list, as far as this user may set them."""
    status = old.stat()
    for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
        with contextlib.suppress(OSError):  # only root may give a file away
            os.fchown(new, owner, group)
    mode = stat.S_IMODE(status.st_mode)
    with _where_there_is_a_list():
        os.removexattr(new, _ACCESS_LIST)  # which the folder may have given it
    if os.fstat(new).st_gid == status.st_gid:
        with _where_there_is_a_list():
            os.setxattr(new, _ACCESS_LIST, os.getxattr(old, _ACCESS_LIST))
    else:  # another group gets only what everyone had
        mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    os.fchmod(new, mode)


@contextlib.contextmanager
def _where_there_is_a_list() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENODATA, errno.ENOTSUP):
            raise
