#!/usr/bin/env bash
# Packages a build as FOLDER/opchain.deb, and looks inside.
#
# usage: contents.sh CPACK BUILD_FOLDER FOLDER
set -euo pipefail
repository=$(realpath "$(dirname "$0")/../..")
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
trap 'echo "failed: line $LINENO: $BASH_COMMAND" >&2' ERR
package=$3/opchain.deb

(umask 022 && "$1" --config "$2/CPackConfig.cmake" -B "$scratch/stage")
mv "$scratch"/stage/opchain_*.deb "$package"
dpkg-deb --raw-extract "$package" "$scratch/root"
cd "$scratch/root"

ls usr/bin/opchain{d,ctl} usr/include/opchain/opchain.h usr/share/doc/opchain/deployment.md \
  usr/share/{bash-completion/completions/opchainctl,zsh/vendor-completions/_opchainctl}
grep -E '^Depends: .*libgrpc\+\+.*' DEBIAN/control
diff <(find etc -type f -printf '/%p\n') DEBIAN/conffiles
test -z "$(find etc lib usr ! -type l \( ! -perm -o=r -o -perm /go=w \))"
# Its programs look for libraries only in the package and the system, and have its C++ runtime.
test -z "$(readelf --dynamic usr/bin/* usr/lib/opchain/examples/* "$2"/bin/opchain{d,ctl} |
  grep -E 'R(UN)?PATH' | grep -vE '\[[$]ORIGIN[^:]*(:[$]ORIGIN[^:]*)?\]' || true)"
for program in usr/bin/* usr/lib/opchain/examples/*; do
  ldd "$program" | grep -F "libstdc++.so.6 => $PWD/"
done

# Untouched, the worker is closed to the network and to the disk.
env -i usr/bin/opchaind --config etc/opchain/opchaind.yaml --check-config >"$scratch/settings"
grep -F 'listen: ["unix:/run/opchain/worker.sock"] ' "$scratch/settings"
grep -x '# data_dir:' "$scratch/settings"

# The two units share their sandbox. Each is checked with its program where it expects it.
diff <(sed -n '/^Restart=/,$p' lib/systemd/system/opchaind.service) \
  <(sed -n '/^Restart=/,$p' "$repository/deploy/opchaind.service")
mkdir -p "$scratch/units/gpu.service.d"
for unit in plain gpu; do cp lib/systemd/system/opchaind.service "$scratch/units/$unit.service"; done
cp usr/share/doc/opchain/examples/gpu.conf "$scratch/units/gpu.service.d"
cp "$repository/deploy/opchaind.service" "$scratch/units/source.service"
sed -Ei "s|^ExecStart=/usr(/local)?|ExecStart=$PWD/usr|" "$scratch"/units/*.service
# A key that it doesn't know is only a warning.
complaints=$(systemd-analyze verify --recursive-errors=no "$scratch"/units/*.service 2>&1)
test -z "$complaints" || { echo "$complaints" && exit 1; }
systemd-analyze security --offline=yes --threshold=20 "$scratch/units/plain.service" | tail -1
