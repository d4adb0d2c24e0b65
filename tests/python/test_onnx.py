"""ONNX's node test cases, from Debian's libonnx-testdata, on a real worker."""

from fnmatch import fnmatchcase
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx_adapter import OPERATORS, run_model

import opchain as oc

DATA = Path("/usr/share/libonnx-testdata/data/node")
CASES = sorted(path.name.removeprefix("test_") for path in DATA.glob("test_*"))

# Each reason has its number of cases, and patterns for their names. All other cases must pass.
LEFT_OUT = {
    "strings": (12, ["cast*STRING*", "strnormalizer_*"]),
    "sequences and optionals": (
        24,
        [
            "identity_opt",
            "identity_sequence",
            "if_opt",
            "if_seq",
            "loop1?_seq*",
            "optional_*",
            "sequence_*",
        ],
    ),
    "results of NumPy's random generator": (
        10,
        ["bernoulli*", "training_dropout", "training_dropout_default*", "training_dropout_mask"],
    ),
    "results for an epsilon that the model doesn't have": (1, ["adam_multiple"]),
}


def matching(*patterns):
    return [case for case in CASES if any(fnmatchcase(case, pattern) for pattern in patterns)]


REASONS = {case: why for why, (_, patterns) in LEFT_OUT.items() for case in matching(*patterns)}
RUN = [case for case in CASES if case not in REASONS]


def load_model(case):
    return onnx.load(DATA / f"test_{case}" / "model.onnx")


def load_arrays(case, kind, declarations):
    for i, declared in enumerate(declarations):
        path = DATA / f"test_{case}" / "test_data_set_0" / f"{kind}_{i}.pb"
        array = onnx.numpy_helper.to_array(onnx.load_tensor(path))
        # The files hold bfloat16 as uint16.
        is_bfloat16 = declared.type.tensor_type.elem_type == onnx.TensorProto.BFLOAT16
        yield array.view(ml_dtypes.bfloat16) if is_bfloat16 else array


def check(case):
    model = load_model(case)
    results = run_model(model, map(oc.asarray, load_arrays(case, "input", model.graph.input)))
    outputs = load_arrays(case, "output", model.graph.output)
    for result, expected in zip(results, outputs, strict=True):
        assert isinstance(result, oc.Tensor)
        assert (result.dtype.name, result.shape) == (expected.dtype.name, expected.shape)
        if result.dtype == oc.bfloat16:
            # The cases truncate to bfloat16 and opchain rounds, so they may be one step apart.
            actual, expected = result.astype(oc.float32).numpy(), expected.astype(np.float32)
            np.testing.assert_allclose(actual, expected, rtol=oc.finfo(oc.bfloat16).eps)
        elif oc.isdtype(result.dtype, "real floating"):
            # The tolerance of ONNX's own runner, which no node case overrides.
            np.testing.assert_allclose(result.numpy(), expected, rtol=1e-3, atol=1e-7)
        else:
            np.testing.assert_array_equal(result.numpy(), expected)


@pytest.mark.parametrize("case", RUN)
def test_case_gives_the_expected_outputs(cluster, case):
    check(case)
    cluster.sync()


def test_every_case_is_run_or_listed():
    assert len(CASES) == 932, "this needs version 1.12 of Debian's libonnx-testdata"
    assert len(RUN) == 885


@pytest.mark.parametrize("reason", LEFT_OUT)
def test_no_listed_case_is_missing_or_passes(cluster, reason):
    count, patterns = LEFT_OUT[reason]
    assert [pattern for pattern in patterns if not matching(pattern)] == []
    assert len(matching(*patterns)) == count
    for case in matching(*patterns):
        # Some fail as they are loaded, some for want of an operator, and some on their values.
        with pytest.raises(Exception):  # noqa: B017
            check(case)


def test_the_adapter_has_no_operator_that_goes_untested():
    assert {node.op_type for case in RUN for node in load_model(case).graph.node} == set(OPERATORS)
