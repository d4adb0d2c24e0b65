"""Custom ops from Python."""

from pathlib import Path

import opchain as oc

PLUGIN = Path(oc.__file__).parents[2] / "lib" / "libtest_plugin.so"


def test_a_custom_op_runs_by_itself_and_in_a_function():
    def histogram(x, high):
        return oc.custom_op("example.histogram", x, 0.0, high, integers=4)

    with oc.launch(1, arguments=["--plugins", str(PLUGIN)]):
        x = oc.asarray([1, 9, 2, 8, 3], oc.float32)
        assert set(x.device.custom_ops) == {"example.histogram", "example.running_median"}
        assert oc.custom_op("example.running_median", x, integers=3).tolist() == [2, 8, 3]
        for f in (histogram, oc.function(histogram)):
            assert [each.tolist() for each in f(x, 8.0)] == [[1, 2, 0, 0], 2]
            assert [each.tolist() for each in f(x, 12.0)] == [[2, 1, 1, 1], 0]
