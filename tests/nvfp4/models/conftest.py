import pytest

pytest.importorskip("transformers")
pytest.importorskip("accelerate")
