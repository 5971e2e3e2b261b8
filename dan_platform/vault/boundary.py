"""Any library's exception may quote a prompt, so none is shown. Each becomes a code and an id."""

import errno
import traceback
from pathlib import Path

from dan_platform.domain.errors import DanError, InputError, InternalError, InterruptedRunError
from dan_platform.domain.files import full_disk, is_for_lack_of_space
from dan_platform.domain.text import HazardText


def interrupted() -> InterruptedRunError:
    return InterruptedRunError("interrupted", "finished work is stored, and the same command resumes the rest")


def contain(error: BaseException, home: Path | None) -> DanError:
    """A fresh error that is safe to show. Raise it outside the `except` block, so that it has no chain."""
    if isinstance(error, DanError):
        return type(error)(error.cause, error.remedy)
    if isinstance(error, KeyboardInterrupt):
        return interrupted()
    if is_for_lack_of_space(error):
        return full_disk(Path(name) if isinstance(name := getattr(error, "filename", None), str | Path) else None)
    if isinstance(error, OSError) and error.filename and error.errno in _PATH_FAULTS:
        return InputError(f"{error.filename}: {error.strerror}", "check the path and its permissions")
    code = f"internal error {type(error).__name__} in {_last_own_frame(error)}"
    if detail_id := _file_detail(error, home):
        return InternalError(code, f'see the detail with dan reveal {detail_id} --reason "debugging"')
    return InternalError(code, "the detail was dropped because it may quote text and no vault is open")


_PATH_FAULTS = (
    errno.EACCES,
    errno.EPERM,
    errno.EROFS,
    errno.ENOENT,
    errno.ENOTDIR,
    errno.EISDIR,
    errno.EEXIST,
)


def _last_own_frame(error: BaseException) -> str:
    package = Path(__file__).parent.parent
    own = [f for f in traceback.extract_tb(error.__traceback__) if Path(f.filename).is_relative_to(package)]
    return f"{Path(own[-1].filename).relative_to(package)}:{own[-1].lineno}" if own else "a library"


def _file_detail(error: BaseException, home: Path | None) -> str | None:
    if home is None:
        return None
    try:
        from dan_platform.vault.store import TextKind, Vault

        vault = Vault(home)
        detail = vault.identify(TextKind.DETAIL, HazardText("".join(traceback.format_exception(error))))
        vault.put([detail])
    except Exception:  # the first fault is the one to report
        return None
    return detail.id
