#!/usr/bin/env bash
# Sourced by the scripts that hosts.sh runs.

# Prints the commands under a heading of docs/deployment.md, and fails if there are none.
commands() {
  awk -v heading="$1" '
    /^```/ { fenced = !fenced; shell = $0 == "```sh"; next }
    !fenced && sub(/^#+ /, "") { wanted = $0 == heading }
    wanted && shell { print; found = 1 }
    END { exit !found }' /mnt/docs/deployment.md
}

# Runs them in this shell, and leaves their output in ~/output too.
follow() {
  printf '\n== %s (at %d s)\n' "$1" $SECONDS
  commands "$1" >~/commands
  # shellcheck source=/dev/null
  source ~/commands >~/output
  cat ~/output
}

# exits_with STATUS COMMAND...
exits_with() {
  local status=0
  "${@:2}" || status=$?
  ((status == $1))
}

set -o errtrace
touch ~/output
trap 'tail ~/output >&2; echo "failed: ${BASH_SOURCE[0]}:$LINENO: $BASH_COMMAND" >&2' ERR
