"""Small services that every layer may use: extras, atomic files, progress bars, delegation."""

import importlib
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import Any, Concatenate, ParamSpec, TypeVar

from xdownscale.errors import MissingExtraError

_Options = ParamSpec("_Options")
_Result = TypeVar("_Result")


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
    with tempfile.TemporaryDirectory(dir=final.parent, prefix=".partial-") as folder:
        scratch = Path(folder) / final.name
        yield scratch
        scratch.replace(final)


def progress_bar(total: float, description: str, *, show: bool = True, **options: Any) -> Any:
    """A tqdm bar that appears only once the work has lasted two seconds."""
    from tqdm.auto import tqdm

    hidden = {} if show else {"disable": True}  # so that TQDM_DISABLE still holds
    return tqdm(total=total, desc=description, delay=2, leave=False, **hidden, **options)


def delegated(
    function: Callable[Concatenate[Any, _Options], _Result],
) -> Callable[Concatenate[Any, _Options], _Result]:
    """A method that calls ``function`` with the object's ``_data`` as its first argument."""

    @wraps(function)
    def method(self: Any, /, *args: _Options.args, **options: _Options.kwargs) -> _Result:
        return function(self._data, *args, **options)

    return method
