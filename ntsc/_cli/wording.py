"""From Python's terms to the shell's: options for keyword arguments, and quoted commands."""

import re
import shlex
from collections.abc import Mapping, Sequence

_RENAMED = {"sources": "source", "methods": "method", "metrics": "metric", "markers": "marker", "rng": "seed"}
# Plain words are keywords only before = or in backticks, and names with an underscore are so anywhere.
_WORDS = (
    "control|treated|query|dose|time|layer|scale|rows|known|model|output|overwrite|device|cofactor|compensate"
    f"|spillover|channels|{'|'.join(_RENAMED)}"
)
_NAMES = (
    "(?:condition|celltype|sample|dose|time)_key|mask_var|use_raw|gene_symbols|gene_map|treatment_features|log_base"
    "|hold_out|max_cells|n_seeds|n_jobs|sample_sheet|file_column|data_set"
)
_KEYWORD = re.compile(
    r"""(?P<quoted>(?<!\w)'[^']*'|"[^"]*")"""
    rf"|`(?P<ticked>{_WORDS}|{_NAMES})`"
    rf"|(?<![\w./-])(?P<plain>(?:{_WORDS})(?==)|(?:{_NAMES})\b)(?P<equals>=(?:True)?)?(?=(?P<value>[^ .,;:)]?))"
)
_PHRASES = {
    "overwrite=True (--overwrite)": "--overwrite",
    "use_other_treatments=False": "--no-other-treatments",
}


def with_options(message: str) -> str:
    """The library's message, as in "Pass dose=.", with the options that a command has. Quoted labels stay."""

    def option(match: re.Match[str]) -> str:
        if match["quoted"]:
            return match["quoted"]
        return _option(match["ticked"] or match["plain"]) + (" " if match["equals"] and match["value"] else "")

    for phrase, replacement in _PHRASES.items():
        message = message.replace(phrase, replacement)
    return _KEYWORD.sub(option, message)


def shell_command(command: str, arguments: Sequence[object], keywords: Mapping[str, object]) -> str:
    """A line for a POSIX shell, in which every name and label stays text. Unset keywords are left out."""
    words = [f"./{each}" if str(each).startswith("-") else str(each) for each in arguments]
    for name, values in keywords.items():
        for value in values if isinstance(values, list | tuple) else [values]:
            if value is True:
                words.append(_option(name))
            elif value is not None and value is not False:
                words += [f"{_option(name)}={value}"] if str(value).startswith("-") else [_option(name), str(value)]
    return " ".join(["ntsc", command, *map(_quoted, words)])


def _option(keyword: str) -> str:
    return f"--{_RENAMED.get(keyword, keyword).replace('_', '-')}"


def _quoted(word: str) -> str:
    """Control characters, which the terminal would obey, are written as escapes that the shell reads back."""
    if word.isprintable():
        return shlex.quote(word)
    data = word.encode(errors="surrogateescape")
    escaped = (chr(byte) if byte < 128 and chr(byte).isalnum() else f"\\{byte:03o}" for byte in data)
    return f"$'{''.join(escaped)}'"
