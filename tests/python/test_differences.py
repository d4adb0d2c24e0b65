"""Runs the examples of the page on differences from NumPy."""

import doctest
from pathlib import Path

import numpy as np

import opchain as oc

PAGE = Path(__file__).parents[2] / "docs" / "numpy-differences.md"


def test_the_page_of_differences_is_true(cluster, tmp_path):
    # A fence would count as the output of the example before it.
    text = PAGE.read_text().replace("```\n", "\n")
    names = {"np": np, "oc": oc, "folder": tmp_path}
    examples = doctest.DocTestParser().get_doctest(text, names, PAGE.name, str(PAGE), 0)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    with np.errstate(all="ignore"):
        failed, attempted = runner.run(examples)
    assert (failed, attempted) == (0, text.count(">>> "))
