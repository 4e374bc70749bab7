"""The public Python names, with their signatures and members, and the schemas of the torch ops."""

import dataclasses
import importlib
import inspect

MODULES = ("archflags", "archflags.backend", "archflags.cpp_extension", "archflags_nvfp4")
PROTOCOLS = {"__bool__", "__iter__", "__str__"}


def parameters(function):
    """`{name: [kind, the default's repr or None]}`, in order."""
    return {
        name: [each.kind.name, None if each.default is each.empty else repr(each.default)]
        for name, each in inspect.signature(function).parameters.items()
    }


def _is_ours(cls):
    return cls.__module__.startswith("archflags")


def describe(value):
    if inspect.isroutine(value):
        return {"parameters": parameters(value)}
    if not inspect.isclass(value):
        return {}
    own = {name for cls in filter(_is_ours, value.__mro__) for name in vars(cls)}
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    members = {field.name: {} for field in fields} | {
        name: describe(getattr(value, name))
        for name in sorted(own)
        if not name.startswith("_") or name in PROTOCOLS
    }
    bases = [cls.__name__ for cls in value.__mro__[1:] if issubclass(cls, Exception)]
    bases += [cls.__name__ for cls in value.__bases__ if cls.__module__.startswith("torch")]
    constructor = {"parameters": parameters(value)} if "__init__" in own else {}
    return {"bases": bases, **constructor, "members": members}


def describe_modules():
    modules = map(importlib.import_module, MODULES)
    return {
        f"{module.__name__}.{name}": describe(getattr(module, name))
        for module in modules
        for name in module.__all__
    }


def describe_ops():
    import torch

    from archflags_nvfp4 import Linear  # noqa: F401 (it registers the ops)

    schemas = torch._C._jit_get_all_schemas()
    return sorted(str(schema) for schema in schemas if schema.name.startswith("archflags_nvfp4::"))
