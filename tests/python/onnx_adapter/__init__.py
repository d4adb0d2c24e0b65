"""Runs ONNX graphs on opchain tensors, as far as ONNX's node test cases need.

Each module has a table from an operator's name to a function. The function takes the node's inputs
by position, with None for an absent one, and its attributes by keyword, so an attribute that it
doesn't know is an error. Only shapes, axes and conditions come back to the client.
"""

import functools
import inspect

import onnx

import opchain as oc

from . import (
    control,
    indexing,
    layers,
    pointwise,
    quantized,
    reductions,
    resampling,
    shapes,
    signal,
    training,
    windows,
)

_FAMILIES = (
    control,
    indexing,
    layers,
    pointwise,
    quantized,
    reductions,
    resampling,
    shapes,
    signal,
    training,
    windows,
)
OPERATORS = {name: f for family in _FAMILIES for name, f in family.OPERATORS.items()}


def run_model(model, inputs):
    """The list of the model's outputs."""
    return _run_graph(model.graph, model.opset_import[0].version, {}, *inputs)


def _run_graph(graph, opset, outer, *inputs):
    values = outer | {each.name: x for each, x in zip(graph.input, inputs, strict=True)}
    for node in graph.node:
        results = _run_node(node, opset, values)
        # An operator gives all its optional outputs, and the node may want fewer.
        values.update(zip(node.output, results, strict=False))
    return [values[each.name] for each in graph.output]


def _run_node(node, opset, values):
    operator = OPERATORS[node.op_type]
    keywords = {each.name: _attribute(each, opset, values) for each in node.attribute}
    if inspect.isfunction(operator):
        wanted = inspect.signature(operator).parameters
        context = {"opset": opset, "output_count": len(node.output)}
        keywords |= {name: value for name, value in context.items() if name in wanted}
    results = operator(*(values[name] if name else None for name in node.input), **keywords)
    return [results] if isinstance(results, oc.Tensor) else results


def _attribute(attribute, opset, values):
    """A subgraph becomes a function from its inputs to the list of its outputs."""
    value = onnx.helper.get_attribute_value(attribute)
    match value:
        case bytes():
            return value.decode()
        case onnx.TensorProto():
            return oc.asarray(onnx.numpy_helper.to_array(value))
        case onnx.GraphProto():
            return functools.partial(_run_graph, value, opset, values)
    return value
