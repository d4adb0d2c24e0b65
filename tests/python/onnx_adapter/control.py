"""Operators with subgraphs. The client decides what runs, and the values stay on the worker."""

import opchain as oc


def _stacked(rows):
    return [oc.stack(column) for column in zip(*rows, strict=True)]


def loop(trip_count, condition, *state, body):
    rows = []
    for step in range(trip_count):
        if not condition:
            break
        condition, *results = body(oc.asarray(step), condition, *state)
        state, row = results[: len(state)], results[len(state) :]
        rows.append(row)
    return [*state, *_stacked(rows)]


def _scan(inputs, body, scanned_count):
    state, rows = inputs[:-scanned_count], []
    for items in zip(*inputs[-scanned_count:], strict=True):
        results = body(*state, *items)
        state, row = results[: len(state)], results[len(state) :]
        rows.append(row)
    return [*state, *_stacked(rows)]


def scan(*inputs, body, num_scan_inputs, opset):
    if opset > 8:
        return _scan(inputs, body, num_scan_inputs)
    # Opset 8 has a batch axis, and optional sequence lengths.
    lengths, *batched = inputs
    assert lengths is None
    return _stacked(_scan(each, body, num_scan_inputs) for each in zip(*batched, strict=True))


OPERATORS = {
    "If": lambda condition, then_branch, else_branch: then_branch() if condition else else_branch(),
    "Loop": loop,
    "Scan": scan,
}
