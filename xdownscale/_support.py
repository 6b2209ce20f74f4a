"""What every layer may use: the type of arrays, extras, atomic files and progress bars."""

import importlib
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import Any

from numpy.typing import NDArray

from xdownscale.errors import MissingExtraError

Array = NDArray[Any]


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"This needs {module}, which is not installed. It comes with the {extra!r} extra: "
            f'in a clone of xdownscale, run pip install ".[{extra}]".'
        ) from error


@contextmanager
def atomic_path(path: str | PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path that replaces ``path`` only if the block succeeds."""
    final = Path(path).expanduser()
    final.parent.mkdir(parents=True, exist_ok=True)
    # Windows cannot delete a file that is still open, and that error would hide the real one.
    partial = tempfile.TemporaryDirectory("", ".partial-", final.parent, ignore_cleanup_errors=True)
    with partial as folder:
        scratch = Path(folder) / final.name
        yield scratch
        scratch.replace(final)


def progress_bar(total: float, description: str, *, show: bool = True, **options: Any) -> Any:
    """A tqdm bar that appears once the work has lasted two seconds, but not in a log or a pipe."""
    with warnings.catch_warnings(action="ignore"):  # a notebook without widgets gets a text bar
        from tqdm.auto import tqdm

    # A notebook is no terminal, but its streams are not the process's own.
    stream: Any = sys.stderr
    logged = stream is None or (stream is sys.__stderr__ and not sys.stderr.isatty())
    hidden = {} if show and not logged else {"disable": True}  # so that TQDM_DISABLE still holds
    return tqdm(total=total, desc=description, delay=2, leave=False, **hidden, **options)
