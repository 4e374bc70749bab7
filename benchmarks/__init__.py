"""The method is in archflags_nvfp4._benchmark. The helper's benchmarks need it, but no library."""

import sys
from pathlib import Path

# Last, so that an installed package, which has the library, comes first.
sys.path.append(str(Path(__file__).resolve().parent.parent / "nvfp4"))
