"""Shell completion. Each script holds the whole tree of commands, so a Tab starts no process."""

from collections.abc import Iterator
from shlex import quote

from wakeline.services.cli.command_tree import Command, Parameter

_HELP = Parameter(("-h", "--help"), "", (), "Show the help.", "", False, "", "")
_FILES = "files"

_BASH = """\
_wakeline() {
    local word=${COMP_WORDS[COMP_CWORD]} before=${COMP_WORDS[COMP_CWORD - 1]}
    local each at=wakeline offered=
    # Bash splits --output=json into three words.
    [[ $before == = ]] && before=${COMP_WORDS[COMP_CWORD - 2]}
    [[ $word == = ]] && word=
    for each in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
        case "$at $each" in %s) at="$at $each" ;; esac
    done
    case "$at:$before:$word" in
%s
    esac
    COMPREPLY=()
    if [[ $offered == files ]]; then
        compopt -o default 2>/dev/null
    else
        COMPREPLY=($(compgen -W "$offered" -- "$word"))
    fi
}
complete -F _wakeline wakeline"""

_ZSH = """\
#compdef wakeline
_wakeline() {
    local each at=wakeline index=1 start=1
    for each in "${(@)words[2,CURRENT-1]}"; do
        (( index++ ))
        case "$at $each" in %s) at="$at $each" start=$index ;; esac
    done
    words=("${(@)words[start,-1]}")
    (( CURRENT -= start - 1 ))
    case $at in
%s
    esac
}
if [[ $funcstack[1] == _wakeline ]]; then _wakeline "$@"; else compdef _wakeline wakeline; fi"""

_FISH = """\
function __wakeline_at
    set -l at wakeline
    for each in (commandline -opc)[2..-1]
        contains -- "$at $each" %s; and set at "$at $each"
    end
    test "$at" = $argv[1]
end
complete -c wakeline -f
%s"""


def bash(tree: list[Command]) -> str:
    def cases(command: Command) -> Iterator[tuple[str, str]]:
        at, options = quote(_name(command)), (*command.options, _HELP)
        by_values: dict[str, list[str]] = {}
        for option in (each for each in options if each.value):
            by_values.setdefault(_values(option), []).extend(option.flags)
        for values, flags in by_values.items():
            yield "|".join(f"{at}:{flag}:*" for flag in flags), values
        yield f"{at}:*:-*", " ".join(flag for option in options for flag in option.flags)
        children = " ".join(each.path[-1] for each in _children(command, tree))
        yield f"{at}:*", children or next(map(_values, command.arguments), "")

    lines = (f"        {at}) offered={quote(words)} ;;" for c in tree for at, words in cases(c))
    return _BASH % (_names(tree, "|"), "\n".join(lines))


def zsh(tree: list[Command]) -> str:
    def action(parameter: Parameter) -> str:
        values = _values(parameter)
        return "_files" if values == _FILES else f"({values})" if values else " "

    def specs(command: Command) -> Iterator[str]:
        for option in (*command.options, _HELP):
            help = _summary(option.help).replace("[", r"\[").replace("]", r"\]")
            for flag in option.flags:
                joined = "=" if option.value and flag.startswith("--") else ""
                value = f":value:{action(option)}" if option.value else ""
                yield f"*{flag}{joined}[{help}]{value}"
        if children := _children(command, tree):
            listed = " ".join(quote(f"{each.path[-1]}:{_summary(each.help)}") for each in children)
            yield f"1:command:{{local -a all=({listed}); _describe command all}}"
        for argument in command.arguments[:1]:
            # With no action at all, zsh would not complete the options that follow.
            yield f"*:argument:{action(argument).strip() or '{false}'}"

    lines = (
        f"        {quote(_name(each))}) _arguments {' '.join(map(quote, specs(each)))} ;;"
        for each in tree
    )
    return _ZSH % (_names(tree, "|"), "\n".join(lines))


def fish(tree: list[Command]) -> str:
    def text(words: str) -> str:
        return "'" + words.replace("\\", "\\\\").replace("'", "\\'") + "'"

    def offers(parameter: Parameter) -> str:
        values = _values(parameter)
        return "-F" if values == _FILES else f"-f -a {text(values)}"

    def rules(command: Command) -> Iterator[str]:
        for option in (*command.options, _HELP):
            flags = (f"-l {f[2:]}" if f.startswith("--") else f"-s {f[1:]}" for f in option.flags)
            value = f" -r {offers(option)}" if option.value else ""
            yield f"{' '.join(flags)}{value} -d {text(_summary(option.help))}"
        for child in _children(command, tree):
            yield f"-a {child.path[-1]} -d {text(_summary(child.help))}"
        yield from map(offers, command.arguments[:1])

    lines = (
        f'complete -c wakeline -n "__wakeline_at {text(_name(command))}" {rule}'
        for command in tree
        for rule in rules(command)
    )
    return _FISH % (_names(tree, " "), "\n".join(lines))


def _name(command: Command) -> str:
    return " ".join(("wakeline", *command.path))


def _names(tree: list[Command], separator: str) -> str:
    return separator.join(quote(_name(each)) for each in tree if each.path)


def _children(command: Command, tree: list[Command]) -> list[Command]:
    return [each for each in tree if each.path and each.path[:-1] == command.path]


def _values(parameter: Parameter) -> str:
    if any(word in parameter.value for word in ("FILE", "PATH", "LOG")):
        return _FILES
    return " ".join(parameter.choices)


def _summary(help: str) -> str:
    return " ".join(help.split()).partition(". ")[0].removesuffix(".")
