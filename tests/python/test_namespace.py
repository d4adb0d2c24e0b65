"""The namespace as a whole: its names, their signatures, and what it says about dtypes."""

import ast
import inspect
import itertools
from pathlib import Path

import array_api_strict as strict
import ml_dtypes
import numpy as np
import pytest
from strategies import DTYPES, FLOATS, INTEGERS

import opchain as oc

pytestmark = pytest.mark.usefixtures("cluster")

NOT_IN_2024_12 = {"broadcast_shapes", "isin"}
FUNCTIONS = [
    name
    for name in strict.__all__
    if inspect.isfunction(getattr(strict, name))
    and "strict" not in name
    and name not in NOT_IN_2024_12
]
STANDARD_DTYPES = [name for name in DTYPES if not name.endswith("float16")]
KINDS = ["bool", "signed integer", "unsigned integer", "integral", "real floating", "numeric"]
COMPARING_FILES = ["creation", "manipulation", "namespace", "pointwise", "sorting", "statistics"]


def signature(name):
    """From the stub if need be: an overloaded function of the extension has none of its own."""
    try:
        return inspect.signature(getattr(oc, name))
    except ValueError:
        stub = ast.parse((Path(oc.__file__).parent / "_core.pyi").read_text())
    arguments = next(node.args for node in stub.body if getattr(node, "name", None) == name)
    for argument in ast.walk(arguments):
        argument.annotation = None
    return inspect.signature(eval(f"lambda {ast.unparse(arguments)}: None"))


def test_every_function_of_the_standard_exists():
    assert len(FUNCTIONS) > 130
    assert [name for name in FUNCTIONS if not callable(getattr(oc, name, None))] == []


def test_every_function_of_the_standard_is_compared():
    named = set()
    for file in COMPARING_FILES:
        for node in ast.walk(ast.parse(Path(__file__).with_name(f"test_{file}.py").read_text())):
            if isinstance(node, ast.Constant):
                named.add(node.value)
            elif isinstance(node, ast.Attribute) and ast.unparse(node.value) == "oc":
                named.add(node.attr)
    assert set(FUNCTIONS) - named == set()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_takes_every_call_that_the_standard_allows(name):
    ours, standard = signature(name), inspect.signature(getattr(strict, name)).parameters.values()
    required = [each.name for each in standard if each.default is each.empty]
    for by_position in [["POSITIONAL_ONLY"], ["POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD"]]:
        by_position = [*by_position, "VAR_POSITIONAL"]
        for given in [standard, [each for each in standard if each.name in required]]:
            args = [each.name for each in given if each.kind.name in by_position]
            ours.bind(*args, **{each.name: each.name for each in given if each.name not in args})
    for position, theirs in enumerate(standard):
        if theirs.kind is theirs.POSITIONAL_OR_KEYWORD:
            assert list(ours.parameters)[position] == theirs.name
        # Some of its defaults are private markers.
        if theirs.name in ours.parameters and isinstance(theirs.default, int | float | str | None):
            assert ours.parameters[theirs.name].default == theirs.default


def test_a_tensor_has_every_member_of_the_standard():
    members = {
        name
        for name in vars(type(strict.ones(1)))
        if not name.startswith("_") or name.endswith("__")
    }
    of_python = {
        "__dict__",
        "__slots__",
        "__weakref__",
        "__annotations__",
        "__buffer__",
        "__release_buffer__",
    }
    assert {name for name in members - of_python if not hasattr(oc.Tensor, name)} == set()


def test_the_constants_are_the_standards():
    assert (oc.e, oc.pi, oc.inf, oc.newaxis) == (strict.e, strict.pi, strict.inf, None)
    assert np.isnan(oc.nan)
    assert oc.__array_api_version__ == "2024.12"


def test_a_tensor_leads_to_its_namespace():
    x = oc.ones(1)
    assert x.__array_namespace__() is x.__array_namespace__(api_version="2024.12") is oc
    with pytest.raises(ValueError, match="1999"):
        x.__array_namespace__(api_version="1999.12")


@pytest.mark.parametrize("convert", [bool, int, float, complex, [0, 1, 2].__getitem__])
@pytest.mark.parametrize(
    "value", [np.uint8(2), np.int64(-1), np.float32(-1.5), np.float16(0)], ids=repr
)
def test_a_tensor_of_no_dimensions_becomes_a_python_number(convert, value):
    if isinstance(convert, type) or value.dtype.kind != "f":
        assert convert(oc.asarray(value)) == convert(np.asarray(value))
    else:
        with pytest.raises(TypeError):
            convert(oc.asarray(value))


def test_result_type_and_can_cast_agree_for_every_pair():
    for pair in itertools.product([name for name in DTYPES if name != "bfloat16"], repeat=2):
        ours = [getattr(oc, name) for name in pair]
        assert oc.result_type(*ours) == np.result_type(*pair), pair
        assert oc.result_type(oc.ones(1, dtype=ours[0]), ours[1]) == np.result_type(*pair), pair
        assert oc.can_cast(*ours) == np.can_cast(*pair), pair


def test_result_type_of_three_does_not_depend_on_their_order():
    for names in itertools.product(
        ["int8", "uint8", "uint16", "int32", "float16", "float32"], repeat=3
    ):
        assert oc.result_type(*(getattr(oc, name) for name in names)) == np.result_type(*names), (
            names
        )


def test_result_type_and_can_cast_agree_with_the_standard_within_a_kind():
    for group in [
        ["bool"],
        ["float32", "float64"],
        [name for name in INTEGERS if name != "uint64"],
    ]:
        for pair in itertools.product(group, repeat=2):
            ours, theirs = ([getattr(xp, name) for name in pair] for xp in (oc, strict))
            assert getattr(strict, oc.result_type(*ours).name) == strict.result_type(*theirs)
            assert oc.can_cast(*ours) == strict.can_cast(*theirs)


@pytest.mark.parametrize("number", [True, 1000, 1.5])
def test_result_type_counts_a_python_number_by_its_kind(number):
    for name in [*STANDARD_DTYPES, "float16"]:
        assert oc.result_type(getattr(oc, name), number) == np.result_type(name, number)


def test_bfloat16_promotes_as_float16_does_but_not_to_it():
    for name in DTYPES:
        like = np.result_type("float16", "float16" if name == "bfloat16" else name).name
        expected = "float32" if name == "float16" else like.replace("float16", "bfloat16")
        assert oc.result_type(oc.bfloat16, getattr(oc, name)).name == expected


@pytest.mark.parametrize("kind", [*KINDS, "complex floating", ("bool", "real floating")], ids=str)
def test_isdtype_agrees(kind):
    for name in STANDARD_DTYPES:
        assert oc.isdtype(getattr(oc, name), kind) == strict.isdtype(getattr(strict, name), kind)
    for half in (oc.float16, oc.bfloat16):
        assert oc.isdtype(half, kind) == np.isdtype(np.float16, kind)


def test_isdtype_takes_dtypes_as_kinds():
    assert oc.isdtype(oc.int8, (oc.float32, oc.int8))
    assert not oc.isdtype(oc.int8, oc.int16)


@pytest.mark.parametrize("name", [*FLOATS, *INTEGERS])
def test_the_limits_of_a_dtype_agree(name):
    dtype, real = getattr(oc, name), name in FLOATS
    function = "finfo" if real else "iinfo"
    references = [getattr(ml_dtypes, function)(name)]
    if name in STANDARD_DTYPES:
        references.append(getattr(strict, function)(getattr(strict, name)))
    for given, reference in itertools.product([dtype, oc.ones(1, dtype=dtype)], references):
        limits = getattr(oc, function)(given)
        assert limits.dtype is dtype
        assert limits.bits == reference.bits
        for field in ["max", "min", *(["eps", "smallest_normal"] if real else [])]:
            number = float if real else int
            assert type(getattr(limits, field)) is number
            assert getattr(limits, field) == number(getattr(reference, field))


def test_a_wrong_question_about_a_dtype_raises():
    for ask in [
        lambda: oc.finfo(oc.int8),
        lambda: oc.iinfo(oc.bool),
        lambda: oc.isdtype(3, "bool"),
    ]:
        with pytest.raises(TypeError):
            ask()
    for ask in [lambda: oc.isdtype(oc.int8, "whole"), lambda: oc.result_type(1.5)]:
        with pytest.raises(ValueError):
            ask()


@pytest.mark.parametrize("kind", [None, *KINDS, ("bool", "integral")], ids=str)
def test_the_inspection_api_lists_the_standards_real_dtypes(kind):
    names = set(strict.__array_namespace_info__().dtypes(kind=kind)) - {"complex64", "complex128"}
    listed = oc.__array_namespace_info__().dtypes(kind=kind)
    assert listed == {name: getattr(oc, name) for name in names}


def test_the_inspection_api_describes_what_tensors_do(cluster):
    info = oc.__array_namespace_info__()
    capabilities = info.capabilities()
    assert capabilities.keys() == strict.__array_namespace_info__().capabilities().keys()
    assert oc.ones((1,) * capabilities["max dimensions"]).item() == 1
    assert list(info.devices()) == list(cluster.devices)
    assert info.default_device() == oc.ones(1).device
    assert info.default_dtypes(device=info.default_device()) == {
        "real floating": oc.asarray(1.0).dtype,
        "integral": oc.asarray(1).dtype,
        "indexing": oc.argmax(oc.ones(1)).dtype,
    }
