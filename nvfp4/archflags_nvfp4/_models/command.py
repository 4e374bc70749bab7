"""python -m archflags_nvfp4 quantize: from files to files, with one group of layers in memory."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm  # type: ignore[import-untyped]

from .._nn.checkpoint import write_layer
from .._ops.quantize import dequantize
from . import configs, convert, files
from .load import check_fit, read_config
from .modules import Stack, is_transposed, stack_of
from .names import Names, Place
from .save import ignored

_Group = dict[str, Tensor]  # matrices that share a global scale, by their layers' stored names


class _Source:
    """A float checkpoint's matrices, by their place in its model."""

    def __init__(self, shards: files.Shards, model: Any) -> None:
        self._shards, self._model, names = shards, model, Names(model)
        self.stored: dict[Place, str] = {}
        self.spare = [key for key in shards if names.is_spare(key)]
        self.left_over = {key for key in shards if not names.has_place(key)} - {*self.spare}
        for key, (_, shape) in shards.headers.items():
            is_matrix = len(shape) == 3 or (len(shape) == 2 and key.endswith(".weight"))
            if is_matrix and (place := names.place(key.removesuffix(".weight"))):
                self.stored[place] = key
        self._check(names)

    def _check(self, names: Names) -> None:
        """Refuse now what `load_model` would refuse after all the work."""
        shapes = {key: shape for key, (_, shape) in self._shards.headers.items()}
        missing, misshapen = names.missing(shapes), [*names.misshapen(shapes)]
        for place, wanted in self._single_experts():
            key = self.stored.get(place)
            if key is None:
                missing.append(
                    f"the {place.role} matrix of expert {place.expert} in {place.module}"
                )
            elif shapes[key] != wanted:
                misshapen.append((key, shapes[key], wanted))
        fix = (
            f". Check that its files are all there and belong to its {files.CONFIG}. To have "
            "transformers make up what is missing, call from_pretrained(), quantize_model() and "
            "save_model()"
        )
        check_fit(missing, misshapen, fix=fix)

    def _single_experts(self) -> Iterator[tuple[Place, tuple[int, int]]]:
        """The place and shape of each matrix, in the layers whose experts are stored singly."""
        for name, module in self._model.named_modules():
            if stack := stack_of(module):
                places = self.places_of(name, stack)
                if any(p.expert is not None and p in self.stored for p in places):
                    yield from ((p, stack.shape(str(p.role))) for p in places)

    def _layer(self, place: Place) -> str:
        return self.stored[place].removesuffix(".weight")

    def linears(self, names: list[str]) -> _Group:
        weights = {name: self._shards[self.stored[Place(name)]] for name in names}
        turned = {name for name in names if is_transposed(self._model.get_submodule(name))}
        return {self._layer(Place(n)): w.T if n in turned else w for n, w in weights.items()}

    def places_of(self, name: str, stack: Stack) -> list[Place]:
        stacked = [Place(name, stack.first.removesuffix("_proj")), Place(name, "down")]
        singly = [Place(name, role, i) for i in range(stack.count) for role in stack.roles()]
        return stacked if stacked[0] in self.stored else singly

    def _of_expert(self, place: Place, expert: int) -> Tensor:
        """As the model holds it. Qwen3-VL stores it transposed, which only its shape tells."""
        key = self.stored[place]
        stack = self._shards[key]
        wanted = self._model.get_parameter(f"{place.module}.{place.role}_proj").shape
        if wanted not in (stack.shape, stack.mT.shape):
            raise ValueError(
                f"{key} is {tuple(stack.shape)}, and the model's config asks for {tuple(wanted)}"
            )
        return stack[expert] if stack.shape == wanted else stack[expert].T

    def experts(self, name: str, stack: Stack) -> Iterator[_Group]:
        places = self.places_of(name, stack)
        for expert in range(stack.count):
            if places[0].expert is None:
                prefix, _, last = self._layer(places[0]).rpartition(".")
                prefix = prefix if last.endswith("_proj") else name
                slices = (self._of_expert(place, expert) for place in places)
                for group in convert.expert_groups(stack, *slices):
                    yield {f"{prefix}.{expert}.{role}_proj": w for role, w in group.items()}
            else:
                for roles in stack.roles()[:-1], ["down"]:
                    own = [Place(name, role, expert) for role in roles]
                    yield {self._layer(place): self._shards[self.stored[place]] for place in own}


def _squared(values: Tensor) -> float:
    return sum(float(rows.float().square().sum()) for rows in torch.split(values, 256))


def _size(count: int) -> str:
    return f"{count / 2**30:.2f} GiB" if count >= 2**30 else f"{count / 2**20:.1f} MiB"


def run(
    model: str,
    folder: str,
    *,
    convention: str,
    skip: Iterable[str],
    include: Iterable[str],
    search: bool,
    device: str | None,
) -> None:
    writer = files.Writer(folder)
    source = files.find(model)
    config, kind = read_config(source)
    if configs.read(source):
        raise ValueError(f"{model} is quantized already; start from its 16-bit weights")
    paths = files.weight_files(source)
    shards = files.Shards(paths)
    with torch.device("meta"):
        skeleton = kind(config).to(torch.bfloat16)
    skeleton.tie_weights()
    todo, matrices = convert.plan(skeleton, skip, include), _Source(shards, skeleton)

    groups, stacks = [], {}
    unusable = "the checkpoint does not store it as a matrix of its own"
    for names in todo.groups:
        absent = [name for name in names if Place(name) not in matrices.stored]
        todo.left_alone.update(dict.fromkeys(absent, unusable))
        groups.append([name for name in names if name not in absent])
    for name, stack in todo.stacks.items():
        if all(place in matrices.stored for place in matrices.places_of(name, stack)):
            stacks[name] = stack
        else:
            todo.left_alone[name] = unusable
    places = [Place(name) for names in groups for name in names]
    places += [place for name, stack in stacks.items() for place in matrices.places_of(name, stack)]
    if not places:
        raise ValueError(f"no layer of {model} can be quantized. {' '.join(todo.report())}")
    replaced = {matrices.stored[place] for place in places}

    def work() -> Iterator[_Group]:
        yield from map(matrices.linears, groups)
        for name, stack in stacks.items():
            yield from matrices.experts(name, stack)

    where = device or ("cuda" if torch.cuda.is_available() else "cpu")
    layers, lost, whole = [], 0.0, 0.0
    total = sum(math.prod(shape) for _, shape in shards.headers.values())
    with writer, tqdm(total=total, unit=" weights", unit_scale=True, mininterval=1) as progress:
        for group in work():
            weights = {name: weight.to(where) for name, weight in group.items()}
            for name, q in convert.quantize_together(weights, search).items():
                writer.add(write_layer(q, name, convention))
                layers.append(name)
                lost += _squared(dequantize(q, torch.float32).sub_(weights[name]))
                whole += _squared(weights[name])
                progress.update(weights[name].numel())
        for key in shards:
            if key not in replaced:
                if key not in matrices.left_over:
                    writer.add({key: shards[key]})
                progress.update(math.prod(shards.headers[key][1]))
        quantized = {place.module for place in places}
        settings = files.read_json(source / files.CONFIG)
        if any(f"{name}.weight" in skeleton.all_tied_weights_keys for name in quantized):
            settings["tie_word_embeddings"] = False
        # A server may use what transformers does not, and must know that it is not quantized.
        spare = [key for key in matrices.spare if len(shards.headers[key][1]) > 1]
        ignore = ignored(skeleton, quantized) + [key.removesuffix(".weight") for key in spare]
        described = configs.describe(convention, dict.fromkeys(layers, False), ignore)
        writer.finish(configs.documents(settings, described), source)

    for line in todo.report():
        print(line)
    if matrices.left_over:
        left_over = convert.listed(sorted(matrices.left_over))
        print(f"Left out: {left_over}, since {kind.__name__} has no place for them.")
    error = math.sqrt(lost / (whole or 1))
    before = sum(path.stat().st_size for path in paths)
    print(
        f"Wrote {writer.folder}: {len(layers)} NVFP4 layers, {_size(writer.total_bytes)} from "
        f"{_size(before)}. The relative error of their weights is {error:.2%}."
    )
