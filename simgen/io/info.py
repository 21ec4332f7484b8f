"""What one of our files holds, and how it was made."""

import json
from pathlib import Path
from typing import Any

from simgen.core.results import Result, plain
from simgen.io import hdf5
from simgen.io.formats import read_json
from simgen.runtime.output import PathLike


class FileInfo(Result, dict[str, Any]):
    """A file's `format`, `format_version`, `contents`, `versions` and provenance, by name."""

    def summary(self) -> dict[str, Any]:
        """Give the entries, which differ from format to format."""
        return self


def info(file: PathLike) -> FileInfo:
    """Say what one of our files holds and how it was made, without loading its arrays.

    Parameters
    ----------
    file
        An HDF5 or JSON result, or a model folder.

    Returns
    -------
    FileInfo

    Examples
    --------
    >>> simgen.write_curves(simgen.stable(simgen.Stable(sources=3), seed=7), "stable.h5")
    >>> found = simgen.info("stable.h5")
    >>> found["format"], found["seed"], found["contents"]["sources"]["rows"]
    ('lightcurves', 7, 3)
    """
    path = Path(file) / "model.json" if Path(file).is_dir() else Path(file)
    if path.suffix.lower() == ".json":
        content = read_json(path, None)
        return FileInfo(
            {"file": path} | {k: v for k, v in content.items() if len(json.dumps(v)) < 4000}
        )
    with hdf5.open_file(path) as opened:
        head = {name: plain(opened.attrs[name]) for name in ("format", "format_version")}
        contents = {name: _describe(item) for name, item in opened.items()}
        versions = json.loads(opened.attrs["versions"])
        meta = hdf5.read_meta(opened)
    return FileInfo({"file": path} | head | {"contents": contents} | meta | {"versions": versions})


def _describe(item: Any) -> Any:
    if hasattr(item, "shape"):
        return {"shape": list(item.shape)}
    parts = dict(item.items())
    if not parts or not all(hasattr(part, "shape") for part in parts.values()):
        return {name: _describe(part) for name, part in parts.items()}
    columns = [f"{n}[{c.attrs['unit']}]" if "unit" in c.attrs else n for n, c in parts.items()]
    return {"rows": len(next(iter(parts.values()))), "columns": columns}
