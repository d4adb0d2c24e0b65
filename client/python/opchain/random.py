"""Counter-based random numbers.

They are a pure function of a key and a position, so they are the same on any worker and with any
number of threads. Use a key once, and `split` it for more:

    first, second = oc.random.split(oc.random.key(0))
    weights = oc.random.normal(first, (784, 256), oc.float32)
"""

from ._core import _random_bits as bits
from ._core import _random_fold_in as fold_in
from ._core import _random_integers as integers
from ._core import _random_key as key
from ._core import _random_normal as normal
from ._core import _random_permutation as permutation
from ._core import _random_split as split
from ._core import _random_uniform as uniform

__all__ = ["bits", "fold_in", "integers", "key", "normal", "permutation", "split", "uniform"]
