"""How a benchmark on a GPU begins."""

import torch


def begin() -> str:
    """Stop unless there is a GPU, and seed the data. Returns what a report says that it ran on."""
    if not torch.cuda.is_available():
        raise SystemExit("this benchmark needs a CUDA GPU, and torch sees none")
    torch.manual_seed(0)
    return f"{torch.cuda.get_device_name()}, torch {torch.__version__}"
