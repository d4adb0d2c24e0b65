# Completion of opchainctl for fish. The program itself says what may come next.
function __opchainctl_complete
    set -l words (commandline -opc)
    set -l current (commandline -ct)
    set -l answers ($words[1] __complete $words[2..] "$current" 2>/dev/null)
    # An answer is only what follows the "=" of --option=value.
    set -l option (string match -r -- '^--[^=]*=' "$current")
    set -l value (string replace -r -- '^--[^=]*=' '' "$current")
    switch "$answers[1]"
        case :files
            set answers (__fish_complete_path "$value")
        case :folders
            set answers (__fish_complete_directories "$value")
    end
    for answer in $answers
        printf '%s%s\n' "$option" $answer
    end
end
complete -c opchainctl -f -a '(__opchainctl_complete)'
