"""Build from a plan with nvcc and g++ alone, so that one set of objects can be linked many ways."""

from pathlib import Path

from archflags._build.check import check_build
from archflags._build.generate import generate
from archflags._build.isolate import isolate
from archflags._choose import choose
from archflags._rules.plan import make_plan
from tests.tools import need_tool, run


class Project:
    """`sources` are Source objects and general files, with absolute paths."""

    def __init__(self, folder, arch_list, sources, flags=(), nvcc=None, **options):
        self.folder, self._flags, self._nvcc = folder, flags, nvcc or need_tool("nvcc")
        self._general = [each for each in sources if isinstance(each, Path)]
        self._choice = choose(arch_list, self._nvcc)
        self.plan([each for each in sources if each not in self._general], **options)

    def plan(self, declared, **options):
        plan = make_plan(self._choice.arch_list, self._choice.toolkit, declared)
        has_general = any(path.suffix == ".cu" for path in self._general)
        self.build = generate(plan, "demo", self.folder / "generated", "", has_general, **options)

    def compile(self, isolated=True):
        """Each source becomes <stem>.o."""
        build = self.build
        files = [(Path(path), batch) for batch in build.batches for path in batch.files]
        for path, batch in [*files, *((path, build.general) for path in self._general)]:
            command = [need_tool("g++"), "-fPIC"]
            if path.suffix == ".cu":
                command = [self._nvcc, "-Xcompiler=-fPIC", *batch.nvcc_flags, *self._flags]
            command += [f"-D{macro}" for macro in (*build.defines, *batch.defines)]
            command += [f"-I{folder}" for folder in build.include_dirs]
            output = self.folder / f"{path.stem}.o"
            run(*command, "-std=c++17", "-c", path, "-o", output)
            if isolated:
                isolate(str(output))
        return self

    def device_link(self, names, flags=None, output="dlink.o"):
        flags = self.build.device_link_flags if flags is None else flags
        output = self.folder / output
        run(self._nvcc, "-dlink", "-Xcompiler=-fPIC", *flags, *self._paths(names), "-o", output)

    def archive(self, name, members):
        (self.folder / name).unlink(missing_ok=True)
        run(need_tool("ar"), "rcs", self.folder / name, *self._paths(members))

    def link(self, names, *flags, output="demo.so"):
        """The CUDA runtime stays undefined, for the mock to supply."""
        run(need_tool("g++"), "-shared", *self._paths(names), *flags, "-o", self.folder / output)
        return self.folder / output

    def link_and_check(self, names, *flags):
        linked = self.link(names, *flags)
        paths = self._paths(names)
        objects = [path for path in paths if path.suffix == ".o"]
        check_build(self.build.manifest, objects, linked, [p for p in paths if p not in objects])
        return linked

    def _paths(self, names):
        return [self.folder / name for name in names.split()]
