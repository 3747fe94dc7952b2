"""Prints what the installed Fusewright offers to programs, as JSON: flags, settings and names.

It runs on every release, so it finds things as a user of the first one would.
"""

import inspect
import json
from enum import Enum
from functools import reduce
from importlib import import_module, metadata
from typing import get_args

from pydantic import BaseModel
from typer.main import get_command

PACKAGES = ("optimizer", "fusewright_client", "fusewright")
# Beyond the packages' `__all__`. A class counts with all its public members, unless one is named.
DOCUMENTED = {
    "optimizer.render.page": "render_html render_result stylesheet tokens_css",
    "optimizer.fusion.expressions": "both_orders",
    "optimizer.fusion.rewriter": "Rewriter.substitute",
    "optimizer.fusion.rule": "Rule.__init__",
    "optimizer.graph.query": "constant_of",
    "optimizer.quantization.rounding": "WIDE.limit",
    "optimizer.quantization.rules": "Activations Layout Rules.__init__",
    "optimizer.targets.checks": "float_biases residuals_fuse weights_within",
    "optimizer.targets.target": "Target.__init__",
    "fusewright_client.client": "Client.__init__",
    "fusewright_client.errors": "FusewrightError",
    "fusewright_client.observer": "Observer",
    "fusewright_client.records": "Artifact",
}


def flags(command, place="fusewright"):
    yield place, {}
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for each in command.params:
        facts = {"required": each.required, "default": _plain(each.default)}
        if each in arguments:
            yield f"{place} argument{arguments.index(each)}", facts
            continue
        facts["takes_a_value"] = not each.is_flag
        facts["values"] = [x for x in get_args(each.type_descriptor.annotation) if type(x) is str]
        for name in (*each.opts, *each.secondary_opts):
            yield f"{place} {name}", facts
    for name, inner in getattr(command, "commands", {}).items():
        yield from flags(inner, f"{place} {name}")


def settings(model):
    for name, field in model.model_fields.items():
        facts = {"required": field.is_required(), "default": _plain(field.default)}
        yield f"FUSEWRIGHT_{name.upper()}", facts


def python_names():
    names = dict(DOCUMENTED)
    for package in PACKAGES:
        try:
            names[package] = " ".join(import_module(package).__all__)
        except ModuleNotFoundError:
            continue
    for module, offered in names.items():
        for name in offered.split():
            try:
                value = reduce(getattr, name.split("."), import_module(module))
            except (AttributeError, ImportError):
                continue  # The test then says that it is gone.
            yield from _described(f"{module}.{name}", value)


def _described(place, value):
    if inspect.isclass(value):
        yield from _class(place, value)
    elif inspect.isroutine(value):
        yield place, {}
        for position, each in enumerate(inspect.signature(value).parameters.values()):
            is_variadic = each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
            required = each.default is each.empty and not is_variadic
            facts = {"required": required, "default": _plain(each.default)}
            if each.kind == each.POSITIONAL_OR_KEYWORD:
                facts["position"] = position
            yield f"{place} {each.name}", facts
    else:
        yield place, {"value": _plain(value)}


def _class(place, cls):
    is_error = issubclass(cls, Exception)
    yield place, {"values": sorted(base.__name__ for base in cls.__mro__ if is_error)}
    fields = cls.model_fields if issubclass(cls, BaseModel) else {}
    ours = [base for base in cls.__mro__ if base.__module__.split(".")[0] in PACKAGES]
    own = {name for base in ours for name in vars(base) if not name.startswith(("_", "model_"))}
    if not issubclass(cls, BaseModel | Enum) and any("__init__" in vars(base) for base in ours):
        own.add("__init__")
    for name in sorted({*fields, *own}):
        yield from _described(f"{place}.{name}", getattr(cls, name, None))


def _plain(value):
    value = value.value if isinstance(value, Enum) else value
    return value if isinstance(value, bool | int | float | str) else None


if __name__ == "__main__":
    [script] = metadata.distribution("fusewright").entry_points.select(name="fusewright")
    top = script.module.removesuffix("cli.main")
    found = {
        "flags": flags(get_command(import_module(script.module).app)),
        "settings": settings(import_module(f"{top}store.settings").Settings),
        "python": python_names(),
    }
    print(json.dumps({kind: dict(each) for kind, each in found.items()}))
