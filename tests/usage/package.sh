#!/usr/bin/env bash
# Installs a build, moves it, and builds and runs a copy of examples/ against it.
#
# usage: package.sh BUILD_FOLDER CMAKE
set -euo pipefail
root=$(realpath "$(dirname "$0")/../..")
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
cd "$scratch"

"$2" --install "$1" --prefix "$scratch/installed"
mv installed moved
if grep -rE '#include [<"](grpc|google|absl|boost|llvm|fmt|core/|client/)' moved/include; then exit 1; fi
moved/bin/opchainctl --version

cp -r "$root/examples" .
"$2" -S examples -B build -G Ninja -DCMAKE_PREFIX_PATH="$scratch/moved"
"$2" --build build --target quickstart example_plugin serve
diff <(build/quickstart) <(printf '%s\n' 2.82843 3.31662 4 4.79583)

# An installed worker loads the plugin.
mkfifo ready
moved/bin/opchaind --listen "unix:$scratch/w" --plugins build/libexample_plugin.so 2>ready &
worker=$!
trap 'kill "$worker"; wait "$worker"; rm -r "$scratch"' EXIT
exec 3<ready
read -r _ <&3
moved/bin/opchainctl --worker "unix:$scratch/w" status | grep example.histogram

# The README shows this very program.
diff <(tail -n +2 examples/quickstart.cc) <(sed -n "/^\`\`\`cpp\$/,/^\`\`\`\$/{//!p}" "$root/README.md")
