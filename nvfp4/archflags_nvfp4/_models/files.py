"""A model's folder: find it, read its tensors one at a time, and write one whole or not at all."""

from __future__ import annotations

import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

CONFIG, MODELOPT_CONFIG = "config.json", "hf_quant_config.json"
WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
SHARD_BYTES = 2**30
# A tokenizer, a processor, templates and generation settings, and the terms that come with them.
_COMPANIONS = ("*.json", "*.txt", "*.model", "*.jinja", "*.tiktoken", "LICENSE*", "NOTICE*")
# The pages of a mapped file count as the process's memory until it is closed.
_MAPPED_BYTES = 2**24


def find(model: str | os.PathLike[str], weights: bool = True) -> Path:
    """A folder as it is, or the download of a model on the Hugging Face Hub."""
    path = Path(model).expanduser()
    if path.is_dir():
        return path
    if path.exists() or not isinstance(model, str) or model.startswith((".", "/", "~")):
        raise FileNotFoundError(f"{path} is no folder; pass the one that holds {CONFIG}")
    wanted = [*_COMPANIONS, *(["model*.safetensors"] if weights else [])]
    return Path(snapshot_download(model, allow_patterns=wanted))


def read_json(path: Path) -> dict[str, Any]:
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is damaged: {error}") from None
    return content


def weight_files(folder: Path) -> list[Path]:
    if (folder / WEIGHTS).exists():
        return [folder / WEIGHTS]
    if not (folder / INDEX).exists():
        raise FileNotFoundError(f"{folder} has neither {WEIGHTS} nor {INDEX}")
    return [folder / name for name in sorted({*read_json(folder / INDEX)["weight_map"].values()})]


class Shards(Mapping[str, Tensor]):
    """The tensors of safetensors files, by name. Each is read when it is asked for."""

    def __init__(self, paths: Iterable[str | Path]) -> None:
        self.paths: dict[str, Path] = {}
        self.headers: dict[str, tuple[str, tuple[int, ...]]] = {}  # such as ("U8", (4, 8))
        self._path: Path | None = None
        self._file: Any = None
        self._mapped = 0
        for path in map(Path, paths):
            file = self._open(path)
            for name in file.keys():  # noqa: SIM118 (it is no dict)
                if name in self.paths:
                    raise ValueError(f"{name} is in both {self.paths[name]} and {path}")
                part = file.get_slice(name)
                self.paths[name] = path
                self.headers[name] = part.get_dtype(), tuple(part.get_shape())

    def _open(self, path: Path) -> Any:
        if path != self._path or self._mapped > _MAPPED_BYTES:
            try:
                self._file = safe_open(path, "pt")
            except SafetensorError as error:
                raise ValueError(f"{path} is damaged or cut short: {error}") from None
            self._path, self._mapped = path, 0
        return self._file

    def __getitem__(self, name: str) -> Tensor:
        tensor: Tensor = self._open(self.paths[name]).get_tensor(name)
        self._mapped += tensor.nbytes
        return tensor

    def __contains__(self, name: object) -> bool:
        return name in self.paths

    def __iter__(self) -> Iterator[str]:
        return iter(self.paths)

    def __len__(self) -> int:
        return len(self.paths)


class Writer:
    """Writes into a hidden folder, and moves the files out when all are there, the config last."""

    def __init__(self, folder: str | os.PathLike[str], shard_bytes: int | None = None) -> None:
        self.folder, self._limit = Path(folder).expanduser(), shard_bytes or SHARD_BYTES
        if (
            (self.folder / CONFIG).exists()
            or (self.folder / INDEX).exists()
            or any(self.folder.glob("*.safetensors"))
        ):
            raise FileExistsError(f"{self.folder} already holds a model; name a new folder")
        self.total_bytes = 0
        self._waiting: dict[str, Tensor] = {}
        self._waiting_bytes = 0
        self._shards: list[list[str]] = []

    def __enter__(self) -> Writer:
        self.folder.mkdir(parents=True, exist_ok=True)
        self._work = Path(tempfile.mkdtemp(prefix=".unfinished-", dir=self.folder))
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self._work)

    def add(self, tensors: Mapping[str, Tensor]) -> None:
        """They go into one shard."""
        size = sum(tensor.nbytes for tensor in tensors.values())
        if self._waiting and self._waiting_bytes + size > self._limit:
            self._flush()
        for name, tensor in tensors.items():
            # A copy, since safetensors refuses tensors that share memory.
            own = tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
            self._waiting[name] = own
        self._waiting_bytes += size
        self.total_bytes += size

    def _flush(self) -> None:
        save_file(self._waiting, self._work / str(len(self._shards)), {"format": "pt"})
        self._shards.append(list(self._waiting))
        self._waiting, self._waiting_bytes = {}, 0

    def finish(self, documents: Mapping[str, Any], source: Path | None) -> None:
        """`documents` are JSON files by name, with the config. `source` gives the tokenizer."""
        self._flush()
        count = len(self._shards)
        names = [f"model-{i + 1:05}-of-{count:05}.safetensors" for i in range(count)]
        moves = dict(zip(map(str, range(count)), names if count > 1 else [WEIGHTS], strict=True))
        places = {key: moves[str(i)] for i, keys in enumerate(self._shards) for key in keys}
        index = {"metadata": {"total_size": self.total_bytes}, "weight_map": places}
        for pattern in _COMPANIONS:
            for path in source.glob(pattern) if source else ():
                if path.name != MODELOPT_CONFIG and not path.name.endswith(".index.json"):
                    shutil.copyfile(path, self._work / path.name)
                    moves[path.name] = path.name
        for name, content in {INDEX: index, **documents}.items():
            (self._work / name).write_text(json.dumps(content, indent=2) + "\n", "utf-8")
            moves[name] = name
        for name in sorted(moves, key=lambda name: name == CONFIG):
            (self._work / name).replace(self.folder / moves[name])
