#!/usr/bin/env bash
# Runs the bash block of docs/protocol.md against a real worker, and looks for its json block.
#
# usage: grpcurl.sh OPCHAIND SKIP_STATUS
set -euo pipefail
root=$(realpath "$(dirname "$0")/../..")
PATH=$root/build/tools/bin:$PATH
command -v grpcurl || exit "$2"

block() { sed -n "/^\`\`\`$1\$/,/^\`\`\`\$/{//!p}" "$root/docs/protocol.md"; }

scratch=$(mktemp -d)
cd "$scratch"
(umask 077 && echo a-token-for-tests-only >token)
touch log
"$1" --listen 127.0.0.1:0 --token-file token 2>log &
worker=$!
trap 'kill $worker; wait $worker; rm -r "$scratch"' EXIT
until WORKER=$(grep -om1 '127\.0\.0\.1:[0-9]*' log); do
  kill -0 $worker
  sleep 0.01
done

output=$(WORKER=$WORKER bash -euo pipefail -c "$(block bash)")
expected=$(block json)
echo "$output"
[[ -n $expected && $output == *"$expected"* ]]
grpcurl -plaintext "$WORKER" grpc.health.v1.Health/Check | grep '"SERVING"'
