#!/usr/bin/env bash
# Builds a wheel, installs it in a new environment, and uses it outside the checkout.
set -euo pipefail
root=$(realpath "$(dirname "$0")/../..")
scratch=$(realpath "$(mktemp -d)")
trap 'rm -r "$scratch"' EXIT
cd "$scratch"

# The tests' own cache folder would hide the compiler's.
env -u XDG_CACHE_HOME "$root/scripts/wheel" dist
"$root/build/python/bin/python" -m venv env
env/bin/pip install --quiet --disable-pip-version-check dist/opchain-*.whl
PATH=$scratch/env/bin:$PATH

opchaind --version
opchainctl --version
# Whatever isn't the wheel's own belongs to glibc or the compiler, or is zlib.
package=$(echo env/lib/python*/site-packages/opchain)
if ldd "$package"/_core*.so "$package"/bin/* | grep '=>' | grep -v "$scratch" |
  grep -vE 'lib(c|m|mvec|z|atomic|gcc_s|stdc\+\+|pthread|dl|rt)\.so'; then exit 1; fi
test -f "$package/_core.pyi" -a -f "$package/py.typed"

block() { sed -n "/^\`\`\`$1\$/,/^\`\`\`\$/{//!p}" "$root/README.md"; }
block python >example.py
diff <(python example.py) <(block text)
