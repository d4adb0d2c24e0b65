#!/usr/bin/env bash
# usage: train.sh PROGRAM
#
# The program itself fails unless both workers end with the same weights.
set -euo pipefail
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

"$1" --checkpoint "$folder/whole.safetensors" | tee "$folder/whole.log"
tail -1 "$folder/whole.log" | grep -Eq '^epoch 8: .* accuracy (8[7-9]|9[0-9])\.'

"$1" --epochs 3 --checkpoint "$folder/resumed.safetensors"
"$1" --checkpoint "$folder/resumed.safetensors" | tee "$folder/resumed.log"
head -1 "$folder/resumed.log" | grep -q '^epoch 4: '
cmp "$folder/whole.safetensors" "$folder/resumed.safetensors"
