"""humming's kernels as a whole SwiGLU layer of experts, put together as vLLM does it.

Its routing tables are made beforehand and are not timed, which favours it.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

import archflags_nvfp4 as nvfp4

MODES = "indexed", "grouped_contiguous"  # the first gathers and scatters by itself
_SWIGLU = "__fdividef(a, 1.0f + __expf(-a)) * b"


def stacked(weights: Sequence[nvfp4.QuantizedTensor]) -> Any:
    from humming.layer import HummingLayer

    first = weights[0]
    with first.device:
        layer = HummingLayer(
            shape_n=first.rows,
            shape_k=first.cols,
            num_experts=len(weights),
            torch_dtype=torch.bfloat16,
            weight_config={"quant_method": "modelopt", "quant_algo": "nvfp4"},
            pad_n_to_multiple=256,
            pad_k_to_multiple=128,
        )
    each = [nvfp4.write_layer(w, convention="modelopt") for w in weights]
    layer.load_from_tensors({key: torch.stack([one[key] for one in each]) for key in each[0]})
    layer.transform()
    return layer


def _blocks(ids: Tensor, experts: int, height: int) -> dict[str, Tensor]:
    """The pairs of each expert, padded to whole tiles with the index past the last pair."""
    runs = [(ids == expert).nonzero().flatten() for expert in range(experts)]
    runs = [torch.nn.functional.pad(run, (0, -len(run) % height), value=len(ids)) for run in runs]
    owners = [expert for expert, run in enumerate(runs) for _ in range(len(run) // height)]
    return {
        "sorted_ids": torch.cat(runs).int(),
        "expert_ids": ids.new_tensor(owners).int(),
        "num_tokens_padded": ids.new_tensor(len(owners) * height).int(),
    }


def _product(layer: Any, mode: str, ids: Tensor, top: int) -> Callable[[Tensor], Tensor]:
    """`ids` is flat. In the indexed mode, pair i reads row `i // top`."""
    from humming.tune import get_heuristics_config

    # This is humming's own choice. Naming it spares it compiling those for other row counts.
    tuning = get_heuristics_config(layer.humming_config, shape_m=len(ids), gemm_type=mode)
    options: dict[str, Any] = {
        "outputs": ids.new_empty(len(ids), layer.shape_n, dtype=torch.bfloat16),
        "valid_shape_m": len(ids),
        "compute_config": json.dumps({"gemm_type": mode}),
        "tuning_config": json.dumps(tuning),
    }
    if mode == "indexed":
        tables = _blocks(ids.cpu(), layer.num_experts, tuning["block_shape"][0])
        options |= {name: table.to(ids.device) for name, table in tables.items()} | {"top_k": top}
    else:
        ends = ids.bincount(minlength=layer.num_experts).cumsum(0)
        options["expert_layout"] = torch.nn.functional.pad(ends, (1, 0)).int()

    def run(x: Tensor) -> Tensor:
        layer(x, **options)
        out: Tensor = options["outputs"]
        return out

    return run


@torch.compile(dynamic=False, fullgraph=True)
def weighted_sum(rows: Tensor, weights: Tensor, places: Tensor | None) -> Tensor:
    """`places` are the pairs' rows, if those are sorted by expert."""
    chosen = rows.view(*weights.shape, -1) if places is None else rows[places]
    return (chosen.float() * weights[..., None]).sum(1).to(rows.dtype)


def by_expert(ids: Tensor) -> tuple[Tensor, Tensor]:
    """With the pairs sorted by expert, the token of each row and the row of each pair."""
    order = ids.flatten().argsort(stable=True)
    return order // ids.shape[1], order.argsort().view(ids.shape)


def whole_layer(
    gate_up: Any, down: Any, mode: str, x: Tensor, ids: Tensor, weights: Tensor
) -> Callable[[], Tensor]:
    from humming import ops

    first = _product(gate_up, mode, ids.flatten(), ids.shape[1])
    second = _product(down, mode, ids.flatten(), 1)
    tokens, places = (None, None) if mode == "indexed" else by_expert(ids)

    def run() -> Tensor:
        both = first(x if tokens is None else x.index_select(0, tokens))
        hidden = ops.process_input(both, activation_type="binary_split", activation_impl=_SWIGLU)
        return weighted_sum(second(hidden[0]), weights, places)

    return run
