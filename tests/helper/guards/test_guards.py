import abc
import asyncio
import dataclasses
import doctest
import functools
import inspect
import pickle
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

from archflags import (
    ArchError,
    Guarded,
    Skipped,
    SkippedWarning,
    UnsupportedGpuError,
    _machine,
    assume_gpu,
    requires,
    resolve,
    supports,
)
from archflags._rules.facts import FORMATS, GPUS
from archflags._rules.target import Target
from archflags._rules.toolkit import Toolkit
from tests.tools import ROOT, run

RULES = {
    "int4": lambda gpu: True,
    "fp8": lambda gpu: gpu >= 89,
    "fp8_blockwise": lambda gpu: gpu >= 90,
    "nvfp4": lambda gpu: gpu // 10 in (10, 12) or gpu == 110,
    "mxfp4": lambda gpu: gpu // 10 in (10, 12) or gpu == 110,
}


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_on_every_known_gpu(name):
    guarded = requires(name)(lambda: "ran")
    subclass = type("Pass", (Guarded,), {"requires": name, "apply": lambda self: "ran"})
    for gpu in GPUS:
        expected = RULES[name](gpu)
        with assume_gpu(gpu), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            assert bool(supports(name)) == expected
            assert [guarded() == "ran", subclass().apply() == "ran"] == [expected] * 2
        assert len(caught) == (0 if expected else 2)
        assert expected or f"found {gpu // 10}.{gpu % 10}" in supports(name, gpu).reason


@pytest.mark.parametrize("gpu", ["12.1", " sm_121a ", 121, 12.1, (12, 1), [12, 1], "DGX Spark"])
def test_newer_is_not_a_superset(gpu):
    assert supports("nvfp4", gpu)
    assert supports(" NVFP4", gpu)
    assert not supports("wgmma", gpu)
    answer = supports("tcgen05", gpu)
    assert not answer
    assert answer.reason == "tcgen05 needs compute capability 10.0, 10.3, 10.7 or 11.0; found 12.1"


def test_no_gpu():
    with assume_gpu(None):
        assert supports("fp8").reason == "fp8 needs compute capability 8.9 or later; found no GPU"
        assert not supports("fp8", "cuda:0")
        assert supports("int4")
    assert not supports("fp8", "cpu")


def test_several_different_gpus():
    with assume_gpu("H100", "B200"):
        assert supports("fp8")
        assert not supports("nvfp4")
        assert "found 9.0 beside 10.0" in supports("nvfp4").reason
        assert [bool(supports("nvfp4", f"cuda:{index}")) for index in (0, 1)] == [False, True]
        with pytest.raises(ArchError, match="there is no cuda:2"):
            supports("nvfp4", "cuda:2")


def test_a_gpu_newer_than_the_facts(monkeypatch):
    assert supports("fp8", "14.0")
    assert supports("nvfp4", "12.2")
    assert "no record of 14.0" in supports("nvfp4", "14.0").reason
    newer = Toolkit((15, 0), frozenset({Target(140, "a")}), probe=lambda _: frozenset({"tcgen05"}))
    monkeypatch.setattr(_machine, "default_toolkit", lambda: newer)
    assert supports("nvfp4", "14.0")
    assert "no record" not in supports("wgmma", "14.0").reason


def test_a_skip_warns_once_at_the_caller_and_says_so():
    @requires("fp8", "nvfp4")
    def quantize(weights, *, bits=4):
        """Doc."""
        return weights, bits

    with assume_gpu("12.0"):
        assert quantize(1, bits=2) == (1, 2)
    with assume_gpu("8.9"), pytest.warns(SkippedWarning) as caught:
        result = quantize(1)
    (warning,) = caught
    assert warning.filename == __file__
    assert all(word in str(warning.message) for word in ("quantize", "nvfp4", "10.0", "found 8.9"))
    assert (isinstance(result, Skipped), bool(result), result.skipped) == (True, False, True)
    assert str(result) == str(warning.message)
    assert (quantize.__doc__, str(inspect.signature(quantize))) == ("Doc.", "(weights, *, bits=4)")


@pytest.mark.parametrize("min_sm", [89, "8.9", (8, 9)])
def test_min_sm_and_raising(min_sm):
    guarded = requires(min_sm=min_sm, on_unsupported="raise")(lambda: "ran")
    with assume_gpu("12.0"):
        assert guarded() == "ran"
    with assume_gpu("8.6"), pytest.raises(UnsupportedGpuError, match=r"is 8\.9; found 8\.6"):
        guarded()


@pytest.mark.filterwarnings("ignore::archflags.SkippedWarning")
def test_other_kinds_of_function():
    class Passes(Guarded):
        requires = "fp8"

        async def run(self):
            return "ran"

        @staticmethod
        def apply(x):
            return x

        @classmethod
        def forward(cls):
            return cls

    class Child(Passes):
        pass

    @requires("fp8")
    async def coroutine():
        return "ran"

    class Holder:
        static = requires("fp8")(staticmethod(lambda: "ran"))

    def results():
        awaited = [asyncio.run(Child().run()), asyncio.run(coroutine())]
        return [*awaited, Holder().static(), Child.apply(1), Child().apply(2), Child.forward()]

    with assume_gpu("9.0"):
        assert results() == ["ran", "ran", "ran", 1, 2, Child]
    with assume_gpu("8.0"):
        assert all(isinstance(result, Skipped) for result in results())
        assert requires("fp8", gpu=lambda: (9, 0))(lambda: "ran")() == "ran"


class Pass(Guarded, abc.ABC):
    def __call__(self, model):
        return self.apply(model)

    @abc.abstractmethod
    def apply(self, model): ...


@dataclasses.dataclass
class Fp4(Pass):
    requires = "nvfp4"
    label: str = "fp4"

    def apply(self, model):
        return [*model, self.label]


class Override(Fp4):
    def __call__(self, model):
        return super().__call__([*model, "override"])


class Mixin:
    def __call__(self, model):
        return [*model, "mixin"]


class Mixed(Mixin, Fp4):
    pass


@pytest.mark.parametrize(
    ("subclass", "output"), [(Fp4, ["fp4"]), (Override, ["override", "fp4"]), (Mixed, ["mixin"])]
)
def test_a_subclass_cannot_forget(subclass, output):
    instance = pickle.loads(pickle.dumps(subclass("fp4")))
    with assume_gpu("10.0"):
        assert instance([]) == output
    with assume_gpu("9.0"), pytest.warns(SkippedWarning) as caught:
        assert instance([]).name == subclass.__name__
    assert [warning.filename for warning in caught] == [__file__]


def test_attributes_are_read_from_the_instance():
    class Configured(Fp4):
        on_unsupported = "raise"
        requires = property(lambda self: [self.label])

    with assume_gpu("8.9", "12.0"):
        assert Configured("fp8")([]) == ["fp8"]
        instance = Configured("nvfp4")
        with pytest.raises(UnsupportedGpuError, match="cannot run Configured"):
            instance([])
        instance.guard_gpu = "cuda:1"
        assert instance([]) == ["nvfp4"]


def test_abstract_classes_stay_abstract():
    with pytest.raises(TypeError, match="abstract"):
        Pass()


def test_an_unchecked_entry_point_is_an_error():
    class Odd(Guarded):
        requires = "fp8"

        def transform(self):
            return "ran"

    class Named(Odd):
        guarded_methods = ("transform",)

    with pytest.raises(TypeError, match="name its entry points in guarded_methods"):
        Odd()
    with assume_gpu("8.0"), pytest.warns(SkippedWarning):
        assert Named().transform().skipped


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: supports("nvpf4"), "did you mean nvfp4"),
        (lambda: supports(""), "needs a feature"),
        (lambda: supports("fp8", 0), "cuda:0"),
        (lambda: requires(), "needs a feature"),
        (lambda: requires(89), "use min_sm"),
        (lambda: requires(print), "needs arguments"),
        (lambda: requires("fp8")(Mixin), "derive Mixin from Guarded"),
        (lambda: requires("fp8", on_unsupported="ignore"), "'skip' or 'raise'"),
        (lambda: type("Typo", (Guarded,), {"requires": "fp9"}), "unknown feature or format"),
    ],
)
def test_mistakes_fail_at_once(mistake, message):
    with pytest.raises((ArchError, TypeError), match=message):
        mistake()


def test_assume_gpu_nests_unwinds_and_feeds_native():
    with assume_gpu("8.9"):
        with pytest.raises(KeyError), assume_gpu("12.1"):
            assert str(resolve("native", "13.0")) == "12.1a"
            raise KeyError
        assert str(resolve("native", "13.0")) == "8.9"


def test_assume_gpu_as_a_decorator():
    @assume_gpu("12.1")
    async def later():
        await asyncio.sleep(0)
        return str(resolve("native", "13.0"))

    @assume_gpu("8.9")
    def now():
        return asyncio.run(later()), str(resolve("native", "13.0"))

    assert now() == now() == ("12.1a", "8.9")
    for unfit in (type("Tests", (), {}), lambda: (yield)):
        with pytest.raises(TypeError, match="use `with`"):
            assume_gpu("8.9")(unfit)


class Base(Guarded):
    requires = "nvfp4"

    def apply(self, model):
        return "base"


@pytest.mark.parametrize(
    "decorate",
    [functools.wraps(Base.apply), functools.partialmethod, functools.singledispatchmethod],
)
def test_no_decorator_takes_the_check_off_an_override(decorate):
    step = type("Pass", (Base,), {"apply": decorate(lambda self, model: "ran")})()
    with assume_gpu("12.1"):
        assert step.apply("model") == "ran"
    with assume_gpu("8.9"), pytest.warns(SkippedWarning):
        assert isinstance(step.apply("model"), Skipped)


def test_a_requirement_in_a_dataclass_field():
    @dataclasses.dataclass
    class Pass(Base):
        requires: list = dataclasses.field(default_factory=lambda: ["wgmma"])
        on_unsupported: str = dataclasses.field(default="raise", repr=False)

    with assume_gpu("12.1"), pytest.raises(UnsupportedGpuError, match="wgmma"):
        Pass().apply("model")


def test_misuse_is_not_swallowed():
    with pytest.raises(TypeError, match="takes no arguments"):
        Base(on_unsupported="raise")
    with pytest.raises(TypeError, match="put it below @property"):
        requires("nvfp4")(property(print))


def test_threads_keep_their_own_assumptions():
    barrier = threading.Barrier(8, timeout=30)

    def check(gpu):
        with assume_gpu(gpu):
            barrier.wait()
            answer = bool(supports("nvfp4"))
            barrier.wait()
        return answer

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(check, ["9.0", "12.0"] * 4)) == [False, True] * 4


def test_importing_and_declaring_touch_neither_torch_nor_the_driver():
    script = """
import sys
from archflags import *
requires("nvfp4")(print)
type("Pass", (Guarded,), {"requires": "nvfp4", "run": print})()
assert supports("nvfp4", "12.1") and supports("int4")
assert not {"torch", "ctypes", "subprocess"} & set(sys.modules)
"""
    run(sys.executable, "-c", script, cwd=ROOT)


@pytest.mark.filterwarnings("ignore::archflags.SkippedWarning")
def test_the_examples_in_the_docs():
    failed, attempted = doctest.testfile(str(ROOT / "docs/guards.md"), module_relative=False)
    assert (failed, attempted > 0) == (0, True)
