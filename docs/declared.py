"""A Griffe extension, which shows the signatures and docstrings that come from declared options."""

import inspect

import griffe


class Declared(griffe.Extension):
    def on_function_instance(self, *, func, **_):
        if any(each.callable_path.endswith("takes") for each in func.decorators):
            live = griffe.dynamic_import(func.path)
            func.docstring = griffe.Docstring(live.__doc__, parent=func, parser="numpy")
            func.docstring.parser_options = {"warn_missing_types": False}
            own = inspect.signature(live).parameters.values()
            func.parameters = griffe.Parameters(*map(_parameter, own))


def _parameter(given):
    default = None if given.default is given.empty else repr(given.default)
    kind = griffe.ParameterKind[given.kind.name.lower()]
    return griffe.Parameter(given.name, kind=kind, default=default)
