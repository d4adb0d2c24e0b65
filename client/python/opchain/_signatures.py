"""Makes `inspect.signature` work on the extension's functions. scikit-learn depends on that."""

import ast
import inspect
import re
from typing import Any


def signature(function: Any) -> inspect.Signature:
    """From nanobind's text for the first overload, in which \\0, \\1 and so on are the defaults."""
    text, _, defaults = function.__nb_signature__[0]
    text = re.sub(r"\\(\d+)", r"_defaults[\1]", text)
    definition = ast.parse(f"{text}: ...").body[0]
    assert isinstance(definition, ast.FunctionDef)
    definition.returns = None
    for node in ast.walk(definition.args):
        if isinstance(node, ast.arg):
            node.annotation = None
    stand_in = eval(f"lambda {ast.unparse(definition.args)}: 0", {"_defaults": defaults})
    return inspect.signature(stand_in)
