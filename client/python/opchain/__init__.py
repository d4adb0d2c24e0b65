"""Tensors that live on other machines, used like local arrays.

This is an Array API namespace (2024.12). Calls return at once, and the library runs ahead of the
workers; only reading a value waits. A wrong call raises at once. A failure on a worker is raised by
whatever reads a value that depends on it, or else by `Cluster.sync`.

    import opchain as oc

    with oc.launch(2) as cluster:
        a, b = cluster.devices
        x = oc.asarray([[1.0, 2.0], [3.0, 4.0]], device=a)
        print(oc.tanh(x @ x + 1).to_device(b))
"""

from math import e as e
from math import inf as inf
from math import nan as nan
from math import pi as pi

from . import _core, _inspection
from . import random as random
from ._cluster import Cluster as Cluster
from ._cluster import Drain as Drain
from ._cluster import connect as connect
from ._cluster import default_cluster as default_cluster
from ._cluster import default_device as default_device
from ._cluster import launch as launch
from ._composite import Function as Function
from ._composite import cond as cond
from ._composite import function as function
from ._composite import while_loop as while_loop
from ._core import *
from ._creation import asarray as asarray
from ._creation import astype as astype
from ._creation import from_dlpack as from_dlpack
from ._creation import meshgrid as meshgrid
from ._creation import real as real
from ._dtypes import can_cast as can_cast
from ._dtypes import finfo as finfo
from ._dtypes import iinfo as iinfo
from ._dtypes import isdtype as isdtype
from ._dtypes import result_type as result_type
from ._errors import *
from ._files import TensorInfo as TensorInfo
from ._files import load as load
from ._files import load_header as load_header
from ._files import save as save
from ._files import save_async as save_async
from ._functions import broadcast_arrays as broadcast_arrays
from ._functions import pad as pad
from ._functions import top_k as top_k
from ._functions import unique_all as unique_all
from ._functions import unique_counts as unique_counts
from ._functions import unique_inverse as unique_inverse
from ._functions import unstack as unstack
from ._gradients import custom_vjp as custom_vjp
from ._gradients import grad as grad
from ._gradients import value_and_grad as value_and_grad
from ._gradients import vjp as vjp
from ._groups import CollectiveRecord as CollectiveRecord
from ._groups import GroupFunction as GroupFunction
from ._waiting import Scope as Scope

__version__ = _core._version
__array_api_version__ = _inspection.API_VERSIONS[-1]
__array_namespace_info__ = _inspection.NamespaceInfo

bool = _core._bool
newaxis = None
