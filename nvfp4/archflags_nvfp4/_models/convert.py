"""Quantizing a model's layers: which ones, and which of them share a global scale."""

from __future__ import annotations

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from .._arguments import flag
from .._format.constants import BLOCK, FLT_MAX
from .._format.tensor import QuantizedTensor
from .._ops.calls import DTYPES
from .._ops.quantize import quantize
from .modules import ModelLinear, Stack, is_transposed, linear_shape, stack_of, why_no_product

_Model = TypeVar("_Model", bound=torch.nn.Module)

# Siblings that servers fuse into one matrix. vLLM then takes their largest global scale for all,
# without rescaling the others.
_FUSED = (
    "q_proj k_proj v_proj",
    "query key value",
    "q k v",
    "wq wk wv",
    "to_q to_k to_v",
    "gate_proj up_proj",
    "gate up",
    "w1 w3",
    "wi_0 wi_1",
    "q_a_proj kv_a_proj_with_mqa",
    "in_proj_qkv in_proj_z",
    "in_proj_b in_proj_a",
)
_FUSED_WITH = {name: group for group in _FUSED for name in group.split()}
_HEADS = ("lm_head", "head", "classifier", "score")


def listed(names: list[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if names[4:] else "")


class Plan(NamedTuple):
    groups: list[list[str]]  # of linear layers, by the global scale that they share
    stacks: dict[str, Stack]
    left_alone: dict[str, str]  # with the reason

    def report(self) -> Iterator[str]:
        by_reason = defaultdict(list)
        for name, reason in self.left_alone.items():
            by_reason[reason].append(name)
        for reason, names in by_reason.items():
            yield f"Left alone: {listed(names)}, since {reason}."


def _matching(what: str, patterns: str | Iterable[str], names: list[str]) -> set[str]:
    """A pattern is a glob for any run of a name's dotted parts."""
    found: set[str] = set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        matches = {name for name in names if fnmatchcase(f".{name}.", f"*.{pattern.strip()}.*")}
        if not matches:
            raise ValueError(f"{what} has {pattern!r}, which names none of the model's modules")
        found |= matches
    return found


def _is_head(name: str, model: Any) -> bool:
    """A task's model of transformers holds its head beside its base model, under any name."""
    beside_base = "." not in name and getattr(model, "base_model", model) is not model
    return beside_base or name.partition(".")[0] in _HEADS


def _is_router(name: str, modules: Mapping[str, torch.nn.Module]) -> bool:
    parts = name.split(".")
    for depth, part in enumerate(parts):
        siblings = modules[".".join(parts[:depth])]._modules
        beside_experts = any("expert" in sibling for sibling in siblings if sibling != part)
        if "router" in part or (part.endswith("gate") and beside_experts):
            return True
    return False


def _obstacle(module: torch.nn.Module, parent: torch.nn.Module, stack: Stack | None) -> str | None:
    weight: Any = module.down_proj if stack else module.weight
    shape = linear_shape(module)
    if stack and stack.obstacle:
        return stack.obstacle
    if reason := why_no_product(module):
        return reason
    if module._forward_hooks or module._forward_pre_hooks or hasattr(module, "_hf_hook"):
        return "it has hooks, which a new layer would lose"
    if weight.dtype not in DTYPES:
        return f"its weight is {weight.dtype}"
    if isinstance(parent, torch.nn.MultiheadAttention) and weight.dtype == torch.float32:
        return "torch's attention needs it in fp32 too"
    if any(size % BLOCK for size in ((stack.hidden, stack.inner) if stack else (shape or ())[1:])):
        return f"its input size is no multiple of {BLOCK}"
    return None


def plan(model: torch.nn.Module, skip: str | Iterable[str], include: str | Iterable[str]) -> Plan:
    modules = dict(model.named_modules(remove_duplicate=False))
    skipped, asked = _matching("skip", skip, [*modules]), _matching("include", include, [*modules])
    head = getattr(model, "get_output_embeddings", lambda: None)()
    owners = Counter(id(p) for each in model.modules() for p in each.parameters(recurse=False))
    groups: dict[object, list[str]] = defaultdict(list)
    stacks, left_alone = {}, {}
    for name, module in model.named_modules():
        stack = stack_of(module)
        if not name or (stack is None and linear_shape(module) is None):
            continue
        parent, _, last = name.rpartition(".")
        usual = {
            "it is the head": module is head or _is_head(name, model),
            "it is a router": _is_router(name, modules),
            "its weight is tied to another": any(owners[id(p)] > 1 for p in module.parameters()),
        }
        reason = next((why for why, holds in usual.items() if holds and name not in asked), None)
        reason = "skip names it" if name in skipped else reason
        if reason := reason or _obstacle(module, modules[parent], stack):
            left_alone[name] = reason
        elif stack:
            stacks[name] = stack
        else:
            groups[parent, _FUSED_WITH.get(last, last)].append(name)
    return Plan(list(groups.values()), stacks, left_alone)


def quantize_together(weights: Mapping[str, Tensor], search: bool) -> dict[str, QuantizedTensor]:
    """Matrices by name, with one global scale."""
    sizes = [0.0]
    for name, weight in weights.items():
        if weight.is_meta:
            raise ValueError(f"{name} is on the meta device; load the model's weights first")
        ends = torch.stack(weight.aminmax()) if weight.numel() else torch.zeros(1)
        if not ends.isfinite().all():
            raise ValueError(f"{name} holds NaN or infinity, so it cannot be quantized")
        sizes.append(ends.abs().max().item())
    # With the true amax the largest blocks have the largest scale, and no search could raise it.
    amax = min(2 * max(sizes), FLT_MAX) if search else max(sizes)
    return {name: quantize(w, amax, "linear", search=search) for name, w in weights.items()}


def expert_groups(stack: Stack, first: Tensor, down: Tensor) -> list[dict[str, Tensor]]:
    """One expert's matrices by role, from its slices of the stack, grouped by global scale."""
    first, down = (first.T, down.T) if stack.transposed else (first, down)
    return [
        dict(zip(stack.roles()[:-1], torch.split(first, stack.inner), strict=True)),
        {"down": down},
    ]


def _quantize_stack(name: str, module: Any, stack: Stack, search: bool) -> torch.nn.Module:
    new = stack.empty(module.down_proj.device)
    for expert, slices in enumerate(
        zip(getattr(module, stack.first), module.down_proj, strict=True)
    ):
        found: dict[str, QuantizedTensor] = {}
        for group in expert_groups(stack, *slices):
            named = {f"{name}.{expert}.{role}": weight for role, weight in group.items()}
            found.update(zip(group, quantize_together(named, search).values(), strict=True))
        new.set_expert(expert, found.get("gate"), found["up"], found["down"])
    return new


@torch.no_grad()
def quantize_model(
    model: _Model,
    skip: str | Iterable[str] = (),
    search: bool = True,
    *,
    include: str | Iterable[str] = (),
) -> _Model:
    """Put `Linear` and `Experts` in place of a model's own, one at a time, and return the model.

    It logs a warning of what it leaves alone, and why.

    Args:
        skip: names or globs of modules to leave alone, with all that they hold.
        search: as for `quantize`.
        include: the same, for a head, a router or a tied weight that is to be quantized after all.
    """
    if not isinstance(model, torch.nn.Module) or linear_shape(model) is not None:
        raise TypeError(
            f"model is a {type(model).__name__}; pass a module that holds layers, or call Linear()"
        )
    todo, search = plan(model, skip, include), flag("search", search)
    places = defaultdict(list)  # a module may be registered under several names
    for name, module in model.named_modules(remove_duplicate=False):
        places[id(module)].append(name)
    del module

    def replace(name: str, new: torch.nn.Module) -> None:
        old = model.get_submodule(name)
        for place in places[id(old)]:
            model.set_submodule(place, new.train(old.training))

    def convert(names: list[str]) -> None:
        old: dict[str, Any] = {name: model.get_submodule(name) for name in names}
        weights = {name: m.weight.T if is_transposed(m) else m.weight for name, m in old.items()}
        for name, q in quantize_together(weights, search).items():
            new = ModelLinear(q, old[name].bias)
            replace(name, new.half() if weights[name].dtype == torch.float16 else new)
            untie(model, name)

    for names in todo.groups:
        convert(names)
    for name, stack in todo.stacks.items():
        replace(name, _quantize_stack(name, model.get_submodule(name), stack, search))
    for line in todo.report():
        logging.getLogger("archflags_nvfp4").warning(line)
    return model


def untie(model: Any, name: str) -> None:
    """A quantized head has a weight of its own, which transformers must not tie again."""
    tied = getattr(model, "all_tied_weights_keys", {})
    if tied.pop(f"{name}.weight", None) is not None and not tied:
        for config in model.config, model.config.get_text_config():
            config.tie_word_embeddings = False
