"""Run a test module as a program under compute-sanitizer, with each buffer its own allocation."""

import sys

from tests.tools import ROOT, need_tool, run


def clean_output(tool, module, *arguments):
    # No kernel filter: initcheck would miss the writes of torch's own kernels.
    output = run(
        *(need_tool("compute-sanitizer"), f"--tool={tool}", "--error-exitcode=1"),
        *(sys.executable, "-m", f"tests.nvfp4.ops.{module}", *arguments),
        cwd=ROOT,
        env={"PYTORCH_NO_CUDA_MEMORY_CACHING": "1", "PYTHONPATH": ROOT / "nvfp4"},
    ).stdout
    assert " SUMMARY: 0 " in output, output
    return output
