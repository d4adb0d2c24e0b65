"""The names in the sweep's expressions, as each library's users would write them."""

import functools
from typing import Any

import numpy as np
import torch
from torch.nn import functional

import opchain as oc

Names = dict[str, Any]


def assigned(copy: Any, x: Any, index: Any, values: Any) -> Any:
    x = copy(x)
    x[index] = values
    return x


def on_numpy(dtype: str) -> Names:
    random: Any = np.random.default_rng(0)

    def add_at(x: Any, rows: Any, values: Any) -> Any:
        np.add.at(x := x.copy(), rows, values)
        return x

    return vars(np) | {
        "upload": lambda x, kind: x.astype(kind),
        "ascontiguous": functools.partial(np.array, order="C"),
        "assigned": functools.partial(assigned, np.copy),
        "add_at": add_at,
        "relu": lambda x: np.maximum(x, 0),
        "argsort": functools.partial(np.argsort, stable=True),
        "unique_values": np.unique,
        "pad": lambda x: np.pad(x, 1),
        "arange": functools.partial(np.arange, dtype=dtype),
        "eye": functools.partial(np.eye, dtype=dtype),
        "linspace": lambda n: np.linspace(0, 1, n, dtype=dtype),
        "uniform": lambda n: random.random(n, dtype),
        "normal": lambda n: random.standard_normal(n, dtype),
        "integers": lambda n: random.integers(0, 1000, n),
        "permutation": random.permutation,
    }


def on_torch(name: str) -> Names:
    dtype = getattr(torch, name)
    return dict(vars(torch)) | {
        "upload": lambda x, kind: torch.from_numpy(x).to(getattr(torch, kind), copy=True),
        "ascontiguous": lambda x: x.clone(memory_format=torch.contiguous_format),
        "assigned": functools.partial(assigned, torch.clone),
        "add_at": lambda x, rows, values: x.index_add(0, rows, values),
        "astype": torch.Tensor.to,
        "copy": torch.clone,
        "equal": torch.eq,
        "bitwise_invert": torch.bitwise_not,
        "silu": functional.silu,
        "gelu": functional.gelu,
        "gelu_tanh": functools.partial(functional.gelu, approximate="tanh"),
        "min": torch.amin,
        "max": torch.amax,
        "count_nonzero": lambda x, axis=None: torch.count_nonzero(x, axis),
        "var": functools.partial(torch.var, correction=0),
        "std": functools.partial(torch.std, correction=0),
        "cumulative_sum": torch.cumsum,
        "cumulative_prod": torch.cumprod,
        "sort": lambda x, axis: torch.sort(x, axis).values,
        "argsort": lambda x, axis: torch.argsort(x, dim=axis, stable=True),
        "take": lambda x, indices, axis: torch.index_select(x, axis, indices),
        "take_along_axis": lambda x, indices, axis: torch.gather(x, axis, indices),
        "nonzero": functools.partial(torch.nonzero, as_tuple=True),
        "top_k": torch.topk,
        "unique_values": torch.unique,
        "unique_counts": functools.partial(torch.unique, return_counts=True),
        "flip": lambda x: torch.flip(x, (0, 1)),
        "repeat": lambda x, count, axis: torch.repeat_interleave(x, count, axis),
        "pad": lambda x: functional.pad(x, (1, 1, 1, 1)),
        "vecdot": torch.linalg.vecdot,
        "layer_norm": lambda x: functional.layer_norm(x, x.shape[-1:]),
        "rms_norm": lambda x: functional.rms_norm(x, x.shape[-1:], eps=1e-5),
        "attention": lambda *qkv: functional.scaled_dot_product_attention(
            *(each[None, None] for each in qkv)
        )[0, 0],
        "arange": functools.partial(torch.arange, dtype=dtype),
        "eye": functools.partial(torch.eye, dtype=dtype),
        "linspace": lambda n: torch.linspace(0, 1, n, dtype=dtype),
        "uniform": functools.partial(torch.rand, dtype=dtype),
        "normal": functools.partial(torch.randn, dtype=dtype),
        "integers": lambda n: torch.randint(1000, (n,)),
        "permutation": torch.randperm,
    }


def on_opchain(name: str) -> Names:
    dtype, key = getattr(oc, name), oc.random.key(0)
    return vars(oc) | {
        "upload": lambda x, kind: oc.astype(oc.asarray(x), getattr(oc, kind)),
        "ascontiguous": oc.Tensor.copy,
        "copy": oc.Tensor.copy,
        "assigned": functools.partial(assigned, oc.Tensor.copy),
        "add_at": oc.scatter_add,
        "roll": lambda x, shift, axis: oc.roll(x, shift, axis=axis),
        "pad": lambda x: oc.pad(x, 1),
        "arange": functools.partial(oc.arange, dtype=dtype),
        "eye": functools.partial(oc.eye, dtype=dtype),
        "linspace": lambda n: oc.linspace(0, 1, n, dtype=dtype),
        "uniform": lambda n: oc.random.uniform(key, (n,), dtype=dtype),
        "normal": lambda n: oc.random.normal(key, (n,), dtype=dtype),
        "integers": lambda n: oc.random.integers(key, (n,), 0, 1000),
        "permutation": lambda n: oc.random.permutation(key, n),
    }


LIBRARIES = {"Python": on_opchain, "NumPy": on_numpy, "PyTorch": on_torch}
