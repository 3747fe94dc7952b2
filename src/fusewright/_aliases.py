"""Serves today's modules under the names that the first release gave them, for `compat/`.

An old module name gives the very module of today. An old package is a stand-in that forwards to
today's, so that it can still hold a module that has since moved out. So is a module in which
something was renamed.
"""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from importlib.abc import InspectLoader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType

Names = Mapping[str, str]
"""From old to new."""


def forward(modules: Names, renamed: Mapping[str, Names] | None = None) -> None:
    """The longest old name that matches an import decides it. `renamed` is by old module."""
    sys.meta_path.append(_Finder(modules, renamed or {}))


@dataclass
class _Finder(MetaPathFinder):
    modules: Names
    renamed: Mapping[str, Names]

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        matches = [old for old in self.modules if f"{name}.".startswith(f"{old}.")]
        if not matches:
            return None
        old = max(matches, key=len)
        new = find_spec(self.modules[old] + name.removeprefix(old))
        if new is None:
            return None
        is_package = new.submodule_search_locations is not None
        loader = _Loader(new.name, self.renamed.get(name, {}))
        return ModuleSpec(name, loader, origin=new.origin, is_package=is_package)


@dataclass
class _Loader(InspectLoader):
    new_name: str
    renamed: Names

    def exec_module(self, module: ModuleType) -> None:
        new = import_module(self.new_name)
        if self.renamed or hasattr(new, "__path__"):
            vars(module).update({old: getattr(new, now) for old, now in self.renamed.items()})
            vars(module)["__getattr__"] = partial(getattr, new)
        else:
            sys.modules[module.__name__] = new

    def get_source(self, fullname: str) -> str:
        """What `python -m` runs."""
        return f"import runpy; runpy.run_module({self.new_name!r}, run_name='__main__')"
