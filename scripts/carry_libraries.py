"""usage: carry_libraries.py WHEEL FOLDER

Copies a wheel's native libraries into it, as `auditwheel repair` does. That command insists on a
manylinux tag, and none allows GCC 16's libstdc++, so this leaves the plain Linux tag in place.
"""

import sys
from pathlib import Path

from auditwheel.patcher import ElfPatcher
from auditwheel.repair import repair_wheel
from auditwheel.wheel_abi import analyze_wheel_abi

# It says which libraries every system has.
POLICY = "manylinux_2_36_x86_64"

wheel, folder = map(Path, sys.argv[1:])
folder.mkdir(parents=True, exist_ok=True)
needs = analyze_wheel_abi(
    None, None, wheel, frozenset(), disable_isa_ext_check=False, allow_graft=True
)
made = repair_wheel(
    needs,
    wheel,
    abis=[POLICY],
    lib_sdir=".libs",
    out_dir=folder,
    update_tags=False,
    patcher=ElfPatcher.get_patcher("patchelf", POLICY),
    strip=False,
    zip_compression_level=-1,
)
print(made)
