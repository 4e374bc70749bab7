"""Read which modules a package's files import, without importing them."""

import ast
import graphlib


class Package:
    def __init__(self, folder):
        """`modules` maps names such as "_rules.fit" and "_rules.__init__" to their files."""
        self.modules = {
            ".".join(path.relative_to(folder).with_suffix("").parts): path
            for path in folder.rglob("*.py")
        }

    def imports(self, module):
        """What `module` imports: the package's own modules, and others by top-level name."""
        ours, others = set(), set()
        for node in ast.walk(ast.parse(self.modules[module].read_bytes())):
            if isinstance(node, ast.Import):
                others |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.level == 0:
                others.add(node.module.partition(".")[0])
            elif isinstance(node, ast.ImportFrom):
                base = [*module.split(".")[: -node.level], *filter(None, [node.module])]
                ours |= {self._find([*base, each.name]) or self._find(base) for each in node.names}
        return ours, others

    def order(self, without=frozenset()):
        """Each module after those that it imports. A cycle raises graphlib.CycleError."""
        graph = {name: self.imports(name)[0] - without for name in self.modules.keys() - without}
        return list(graphlib.TopologicalSorter(graph).static_order())

    def _find(self, parts):
        names = (".".join(parts), ".".join([*parts, "__init__"]))
        return next((name for name in names if name in self.modules), None)
