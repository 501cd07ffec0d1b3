"""Binds `data`, `modeling` and `processors` to the packages installed beside this one.

The names are common, and Python looks in the working folder first, where a user may have a `modeling.py` of their own.
"""

import importlib.machinery
import importlib.util
import os
import sys

_ROOT = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))

for _name in ("processors", "data", "modeling"):
    _spec = importlib.machinery.PathFinder.find_spec(_name, [_ROOT])
    assert _spec and _spec.loader and _spec.origin
    if _name not in sys.modules:
        sys.modules[_name] = importlib.util.module_from_spec(_spec)
        _spec.loader.exec_module(sys.modules[_name])
    elif os.path.realpath(getattr(sys.modules[_name], "__file__", None) or "") != os.path.realpath(_spec.origin):
        raise ImportError(
            f"xltune has a package named '{_name}', but {sys.modules[_name]} is already imported. Rename that."
        )
