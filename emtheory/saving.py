"""A fit as arrays and JSON. The book's page on saved fits gives the format."""

import errno
import json
import os
import shutil
import uuid
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from emtheory import families, models
from emtheory._base.calls import arguments
from emtheory._base.params import Diagonal, Params, columns_of, diagonals, stored, with_columns
from emtheory._data.groups import Columns
from emtheory.constraints import violation
from emtheory.derivation.model import Model, require_model
from emtheory.fitting.fix import Fixed, fix
from emtheory.fitting.result import Fit

FORMAT, VERSION = "emtheory fit", 1
# By default a file may unpack to this many bytes, or to this many times its size if that is more.
_SMALL, _MOST_PACKING = 50_000_000, 100
_ARRAYS = "trace", "draws", "starts"
_FIELDS = "log_likelihood", "objective", "reason", "message", "evaluations", "n", "spike"
# A file can name these, and nothing else.
_CLASSES = {
    name: getattr(module, name)
    for module in (models, families)
    for name in module.__all__
    if isinstance(getattr(module, name), type)
}


def save(result: Fit, path: str | os.PathLike) -> None:
    theta = result.theta
    diagonal = [name for name in theta if type(stored(theta)[name]) is Diagonal]
    try:
        recipe = _encoded(result.model)
    except TypeError:  # some part of it is a reader's own
        recipe = None
    header = {"format": FORMAT, "version": VERSION, "model": recipe}
    header |= {"description": repr(result.model), "parameters": list(theta), "diagonal": diagonal}
    header |= {"columns": _encoded(columns_of(theta)), "frequencies": result.frequencies}
    header |= {name: _encoded(getattr(result, name)) for name in _FIELDS}
    arrays = {name: getattr(result, name) for name in _ARRAYS}
    for i, name in enumerate(theta):
        read = diagonals if name in diagonal else Params.__getitem__
        value = read(theta, name)
        steps = [read(t, name) for t in result.path]
        arrays[f"theta_{i}"] = value
        arrays[f"path_{i}"] = np.reshape(steps, (len(steps), *value.shape))
    _write(path, header, arrays)


def _write(path: str | os.PathLike, header: dict[str, Any], arrays: dict[str, Any]) -> None:
    """Write beside the target and then rename, so that a failure leaves any old file whole."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():  # the rename would do away with a pipe or device
        code = errno.EISDIR if target.is_dir() else errno.EINVAL
        raise OSError(code, "A fit can replace only a plain file", str(path))
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            np.savez_compressed(file, header=json.dumps(header), **arrays)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def load(
    path: str | os.PathLike, *, model: Model | None = None, max_bytes: float | None = None
) -> Fit:
    """Read what `Fit.save` wrote. No code in the file is run, and nothing is unpickled.

    Parameters
    ----------
    path : str or Path
    model : Model, optional
        Needed if the model, or its family, is your own, since the file holds no code.
    max_bytes : int, optional
        A file that would unpack to more is refused unread. By default it is 50 MB, or 100 times
        the size of the file if that is more.

    Returns
    -------
    Fit

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     em.fit(em.models.NoisyCoin(), [1, 1, 1, 0, 0]).save(f"{folder}/fit.npz")
    ...     print(f"{em.load(f'{folder}/fit.npz').theta.heads:.3f}")
    0.700
    """
    with open(path, "rb") as file:
        if max_bytes is None:
            max_bytes = max(_SMALL, _MOST_PACKING * os.path.getsize(path))
        with _reading(path):
            stored: Any = np.lib.npyio.NpzFile(file, allow_pickle=False)
            size = sum(entry.file_size for entry in stored.zip.infolist())
        if size > max_bytes:
            raise ValueError(
                f"{path} would unpack to {size:,} bytes, and the limit is {max_bytes:,.0f}; "
                f"if you trust it, pass max_bytes={size}"
            )
        with _reading(path):
            header = json.loads(stored["header"].item())
            if header["format"] != FORMAT or header["version"] < 1:
                raise ValueError("its header is foreign")
            if header["version"] <= VERSION:
                fields = _fields(header, stored)
                description = header["description"]
    if header["version"] > VERSION:
        raise ValueError(
            f"{path} has format version {header['version']}, and this emtheory reads up to version "
            f"{VERSION}; upgrade emtheory"
        )
    saved = fields.pop("model")
    if model is None:
        model = saved
    if model is None:
        raise ValueError(
            f"{path} is a fit of {description}, which is not all the package's own, and the file "
            "holds no code; pass it, as in em.load(path, model=...)"
        )
    require_model(model)
    problem = violation(model.constraints, fields["theta"])
    if problem:
        raise ValueError(f"the θ in {path}, a fit of {description}, is not {model!r}'s: {problem}")
    if model is not saved and repr(model) != description:
        warnings.warn(f"{path} is a fit of {description}, not of {model!r}", stacklevel=2)
    return Fit(model=model, **fields)


@contextmanager
def _reading(path: str | os.PathLike) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # zipfile, zlib, json and NumPy each have their own
        raise ValueError(
            f"{path} is not a saved fit, or is truncated or damaged: {error}"
        ) from None


def _fields(header: dict[str, Any], stored: Any) -> dict[str, Any]:
    names = header["parameters"]
    columns = _decoded(header["columns"])

    def params(values: Any) -> Params:
        entries = dict(zip(names, values))
        lean = {name: Diagonal(entries[name]) for name in header["diagonal"]}
        return with_columns(entries | lean, columns)

    arrays = {name: stored[name] for name in _ARRAYS}
    arrays["trace"].flags.writeable = arrays["starts"].flags.writeable = False
    return {
        "model": _decoded(header["model"]),
        "theta": params([stored[f"theta_{i}"] for i in range(len(names))]),
        "path": tuple(map(params, zip(*(stored[f"path_{i}"] for i in range(len(names)))))),
        "frequencies": header["frequencies"],
        **arrays,
        **{name: _decoded(header[name]) for name in _FIELDS},
    }


def _encoded(value: Any) -> Any:
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if isinstance(value, float) and not np.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, Columns):
        return {"columns": _encoded(list(value)), "levels": _encoded(list(value.levels.items()))}
    if isinstance(value, list | tuple):
        items = [_encoded(item) for item in value]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, Fixed):
        name = "fix"
        given, named = [value.model], dict(value.held)
    elif type(value) in _CLASSES.values():
        name = type(value).__name__
        given, named = arguments(value)
    else:
        raise TypeError(f"{value!r} cannot be saved; a column's name must be text or a number")
    keywords = {key: _encoded(item) for key, item in named.items()}
    return {"call": name, "arguments": _encoded(given), "keywords": keywords}


def _decoded(value: Any) -> Any:
    match value:
        case list():
            return [_decoded(item) for item in value]
        case {"float": text}:
            return float(text)
        case {"columns": columns, "levels": levels}:
            return Columns(_decoded(columns), _decoded(levels))
        case {"tuple": items}:
            return tuple(_decoded(items))
        case {"call": name, "arguments": given, "keywords": named}:
            make: Any = {**_CLASSES, "fix": fix}[name]
            return make(*_decoded(given), **{key: _decoded(item) for key, item in named.items()})
    return value
