"""Lets a shim change a module without importing it: a process pays only for the models that it runs."""

import sys
from collections import defaultdict
from importlib.machinery import PathFinder, SourceFileLoader

_waiting = defaultdict(list)


def after_import(name):
    """The decorated function is given the module once it has run, before anything is imported from it."""

    def register(hook):
        if name in sys.modules:
            hook(sys.modules[name])
        else:
            _waiting[name].append(hook)
        return hook

    return register


class _Loader(SourceFileLoader):
    def exec_module(self, module):
        super().exec_module(module)
        for hook in _waiting.pop(self.name, ()):
            hook(module)


class _Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        spec = PathFinder.find_spec(name, path) if name in _waiting else None
        if spec:
            spec.loader = _Loader(name, spec.origin)
        return spec


sys.meta_path.insert(0, _Finder)
