# Completion of opchainctl for bash. The program itself says what may come next.
_opchainctl() {
  local line=${COMP_LINE:0:COMP_POINT} words answers
  # COMP_WORDS would cut an address at its colon. Without -r, an escaped space stays in its word.
  # shellcheck disable=SC2162
  read -a words <<<"$line"
  [[ $line == *[^\\][[:space:]] ]] && words+=("")
  mapfile -t answers < <("${1/#\~/$HOME}" __complete "${words[@]:1}" 2>/dev/null)
  case ${answers[0]-} in
    :files) compopt -o default 2>/dev/null ;;
    :folders) compopt -o dirnames 2>/dev/null ;;
    *) COMPREPLY=("${answers[@]%%$'\t'*}") ;;
  esac
}
complete -F _opchainctl opchainctl
