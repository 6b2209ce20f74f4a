"""From a name, a path or a URL to a model."""

import functools
import hashlib
import os
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload
from urllib.parse import urldefrag

from xdownscale.errors import ModelError, choices
from xdownscale.models import catalogue
from xdownscale.models.base import Model
from xdownscale.models.downloads import cache_folder, download, is_url
from xdownscale.models.storage import existing_file, read_tensors
from xdownscale.models.weights import weights_to_load

if TYPE_CHECKING:
    import xdownscale as xd

Kind = TypeVar("Kind", bound=Model)


def list_models() -> list[str]:
    """The names that :func:`load_model` and ``model=`` accept, plug-ins included.

    Returns
    -------
    list of str
        The names, in alphabetical order.

    Examples
    --------
    >>> import xdownscale as xd
    >>> "terrain" in xd.list_models()
    True
    """
    return sorted({*catalogue.NAMES, *catalogue.added()})


def register_model(name: str, factory: Callable[..., Model]) -> None:
    """Name a model for the life of this process, as an entry point does for a package.

    Parameters
    ----------
    name
        What ``model=`` will accept, and what files saved from the class will call it.
    factory
        A model class, or a function that returns a model.

    Examples
    --------
    >>> import xdownscale as xd
    >>> xd.register_model("hourly-persistence", lambda: xd.Persistence("1h"))
    >>> xd.load_sample("idaho-heat").ews.forecast(3, model="hourly-persistence").sizes["lead_time"]
    3
    """
    if not callable(factory):
        raise ModelError(f"Expected a model class or a function for {name!r}, found {factory!r}.")
    catalogue.register(name, factory)
    _load_shared.cache_clear()


@overload
def load_model(source: str | PathLike[str], *, cls: type[Kind], **options: Any) -> Kind: ...
@overload
def load_model(
    source: Literal["fourcastnet", "fourcastnet-26"], **options: Any
) -> "xd.FourCastNet": ...
@overload
def load_model(source: Literal["persistence"], **options: Any) -> "xd.Persistence": ...
@overload
def load_model(source: Literal["terrain"], **options: Any) -> "xd.TerrainDownscaler": ...
@overload
def load_model(source: Literal["forecast-error"], **options: Any) -> "xd.Calibration": ...
@overload
def load_model(source: Literal["eteps"], **options: Any) -> "xd.ETEPS": ...
@overload
def load_model(
    source: Literal["bilinear", "bicubic", "lapse-rate"], **options: Any
) -> "xd.Downscaler": ...
@overload
def load_model(source: str | PathLike[str], **options: Any) -> Model: ...
def load_model(source: str | PathLike[str], *, cls: type[Model] = Model, **options: Any) -> Model:
    """Load a model. Each call gives a new object.

    Parameters
    ----------
    source
        A name from :func:`list_models`, or the path or URL of a file written by ``model.save``.
        A URL is fetched once, into the cache; end it with ``#sha256=...`` to have it checked.
    cls
        The class that the model must have, such as ``xd.Forecaster`` or ``xd.UNet``. Editors and
        type checkers then know the result; they do anyway for a built-in name.
    **options
        Passed to the model's class, in place of its stored settings.

    Returns
    -------
    Model
        The model, of the class that the name or the file stands for.

    Examples
    --------
    >>> import xdownscale as xd
    >>> xd.load_model("terrain")
    <downscaler 'terrain': TerrainDownscaler()>
    """
    _check_name(source, cls)
    model = _load_named(str(source), options) if _is_name(source) else _load_file(source, options)
    _check_kind(type(model), repr(str(source)), cls)
    return model


def _load_file(source: str | PathLike[str], options: dict[str, Any]) -> Model:
    file = _fetch_url(str(source)) if is_url(source) else _local_file(source)
    state, record = read_tensors(file)
    if not {"class", "settings", "provenance"} <= record.keys():
        raise ModelError(
            f"{file} holds arrays but no model; it may be a training checkpoint. "
            "Expected a file written by model.save()."
        )
    return catalogue.find_class(record["class"])._from_record(state, record, options)


def resolve(model: str | PathLike[str] | Model, kind: type[Kind]) -> Kind:
    """The model that a verb's ``model=`` stands for, checked to be of the right kind.

    Names, paths and URLs are loaded once per process, and a path again when its file changes.
    The object is shared between calls, so it must not be fitted or altered.
    """
    if isinstance(model, str | PathLike):
        _check_name(model, kind)
        if _is_name(model) or is_url(model):
            model = _load_shared(str(model), cache_folder())
        else:
            file = _local_file(model).resolve()
            status = file.stat()
            model = _load_shared(file, (status.st_ino, status.st_mtime_ns, status.st_size))
    if isinstance(model, type):
        raise ModelError(f"model= is the class {model.__name__}; pass an object made from it.")
    _check_kind(type(model), getattr(model, "name", type(model).__name__), kind)
    assert isinstance(model, kind)
    return model


@functools.lru_cache(maxsize=8)
def _load_shared(source: str | Path, version: object) -> Model:
    model = load_model(source)
    if not _is_name(source) or source in catalogue.NAMES:  # a plug-in may hold on to its object
        model._known = {}
    return model


def _check_name(source: object, kind: type[Model]) -> None:
    """Refuse a built-in name of the wrong kind, before its weights are downloaded."""
    if isinstance(source, str) and source in catalogue.NAMES:
        _check_kind(catalogue.find_class(catalogue.NAMES[source]), repr(source), kind)


def _check_kind(found: type, label: str, kind: type[Model]) -> None:
    if issubclass(found, kind):
        return
    what = f"a {found.kind}" if issubclass(found, Model) else "not an xdownscale model"
    if what == f"a {kind.kind}":
        raise ModelError(
            f"{label} is of class {found.__name__}; expected {kind.__name__}, or a class derived "
            "from it. Pass another model."
        )
    raise ModelError(
        f"{label} is {what}, and a {kind.kind} is needed here. Pass a {kind.kind}'s name "
        f"from xd.list_models(), the path of a saved one, or a {kind.__name__} object."
    )


def _is_name(source: object) -> bool:
    return isinstance(source, str) and (source in catalogue.NAMES or source in catalogue.added())


def _load_named(name: str, options: dict[str, Any]) -> Model:
    if name in catalogue.NAMES:
        cls = catalogue.find_class(catalogue.NAMES[name])
        files = weights_to_load(name)
        model = cls.from_weights(files, **options) if files else cls(**options)
    else:
        model = catalogue.added()[name](**options)
    if not isinstance(model, Model):
        raise ModelError(
            f"The plug-in {name!r} gave a {type(model).__name__}. It must give an object of a "
            "class derived from xd.Model, such as a forecaster, a downscaler or a corrector."
        )
    model.name = name
    return model


def _local_file(source: str | PathLike[str]) -> Path:
    meant_as_name = isinstance(source, str) and not any(
        mark in source for mark in {".", "/", os.sep}
    )
    if meant_as_name and not Path(source).is_file():
        raise ModelError(f"There is no model named {source!r}. {choices(source, list_models())}")
    return existing_file(source)


def _fetch_url(address: str) -> Path:
    url, fragment = urldefrag(address)
    if fragment and not fragment.startswith("sha256="):
        raise ModelError(f"The URL ends in #{fragment}; only #sha256=<hash> is understood.")
    name = f"models/{hashlib.sha256(url.encode()).hexdigest()[:16]}.safetensors"
    return download(url, name, sha256=fragment.removeprefix("sha256=") or None, check=read_tensors)
