"""What libraries written for the Array API standard ask of a namespace."""

import sys
from types import ModuleType
from typing import Any

from . import _core
from ._cluster import default_cluster, default_device
from ._core import Device, DType
from ._dtypes import BY_NAME, isdtype
from ._errors import InvalidArgumentError

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12")


def namespace(api_version: str | None) -> ModuleType:
    if api_version is not None and api_version not in API_VERSIONS:
        raise InvalidArgumentError(f"opchain has no version {api_version!r} of the Array API")
    return sys.modules["opchain"]


class NamespaceInfo:
    """The standard's inspection API. Every device has every dtype."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 32}

    def default_device(self) -> Device:
        return default_device()

    def devices(self) -> list[Device]:
        return default_cluster().devices

    def default_dtypes(self, *, device: Device | None = None) -> dict[str, DType]:
        return {"real floating": _core.float64, "integral": _core.int64, "indexing": _core.int64}

    def dtypes(
        self, *, device: Device | None = None, kind: str | tuple[str, ...] | None = None
    ) -> dict[str, DType]:
        """Those that the standard names, so without the 16-bit floats."""
        return {
            name: dtype
            for name, dtype in BY_NAME.items()
            if not name.endswith("float16") and (kind is None or isdtype(dtype, kind))
        }
