"""Opens a checkpoint: one safetensors file, or the shards that an index or a folder holds."""

import json
import os
from pathlib import Path

from refc import files
from refc.errors import ArgumentError
from refc.runtime.safetensors import Tensors

_INDEX = "*.safetensors.index.json"
_LONGEST_INDEX = 100_000_000


class Checkpoint:
    def __init__(self, path: str | os.PathLike[str], is_mapped: bool = False) -> None:
        self.path, self._is_mapped = os.fspath(path), is_mapped
        self.files: dict[str, Tensors]  # This maps each key to the file that holds it.
        if os.path.isdir(path):
            self.files = self._of_folder(Path(path))
        elif self.path.lower().endswith(".json"):
            self.files = self._of_index(Path(path))
        else:
            file = Tensors(path, is_mapped)
            self.files = dict.fromkeys(file.entries, file)

    def _of_folder(self, folder: Path) -> dict[str, Tensors]:
        indices, shards = (_visible(folder, pattern) for pattern in (_INDEX, "*.safetensors"))
        if len(indices) > 1:
            names = " and ".join(index.name for index in indices[:2])
            raise ArgumentError(f"this folder has both {names}; name one", self.path)
        if indices:
            return self._of_index(indices[0])
        if not shards:
            raise ArgumentError("this folder has no .safetensors file", self.path)
        found: dict[str, Tensors] = {}
        for file in (Tensors(shard, self._is_mapped) for shard in shards):
            for key in file.entries:
                if (first := found.setdefault(key, file)) is not file:
                    cause = f"both {first.path} and {file.path} hold {key!r:.200}; name one"
                    raise ArgumentError(cause, self.path)
        return found

    def _of_index(self, index: Path) -> dict[str, Tensors]:
        names = _weight_map(index)
        distinct = dict.fromkeys(names.values())
        shards = {name: Tensors(index.parent / name, self._is_mapped) for name in distinct}
        for key, name in names.items():
            if key not in shards[name].entries:
                cause = f"this index puts {key!r:.200} in {name}, which lacks it"
                raise ArgumentError(cause, str(index))
        return {key: shards[name] for key, name in names.items()}


def _visible(folder: Path, pattern: str) -> list[Path]:
    """macOS leaves a hidden `._NAME` beside each file on other file systems."""
    return sorted(path for path in folder.glob(pattern) if not path.name.startswith("."))


def _weight_map(index: Path) -> dict[str, str]:
    files.note_read(index, "parameters")
    try:
        with index.open("rb") as file:
            names = json.loads(file.read(_LONGEST_INDEX))["weight_map"]
    except OSError as error:
        raise ArgumentError(f"cannot read {index}: {error.strerror}") from None
    except (ValueError, TypeError, KeyError, RecursionError):
        names = None
    if not (isinstance(names, dict) and all(isinstance(name, str) for name in names.values())):
        cause = "this is no index of a checkpoint: JSON whose weight_map has a file for each key"
        raise ArgumentError(cause, str(index))
    return names
