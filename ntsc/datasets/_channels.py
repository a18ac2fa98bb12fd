"""Naming cytometry channels, and telling markers from the instrument's own channels."""

import re
from collections import Counter
from collections.abc import Sequence

import pandas as pd

_ELEMENTS = "Y|Rh|Pd|Cd|In|Sn|I|Te|Xe|Cs|Ba|La|Ce|Pr|Nd|Sm|Eu|Gd|Tb|Dy|Ho|Er|Tm|Yb|Lu|Os|Ir|Pt|Pb|Bi|Ar|Rb|Sr|BCKG"
# Case matters: Cd114 is cadmium, and CD114 a marker.
_ISOTOPE = rf"(?:\d{{2,3}}(?:{_ELEMENTS})|(?:{_ELEMENTS})\d{{2,3}})"
_BARE_ISOTOPE = re.compile(rf"\(?{_ISOTOPE}\)?(?:D[di])?|1\d\d")
_TAG = re.compile(rf"^{_ISOTOPE}(?:D[di])?[_ -]+|\([^()]*\)D[di]$")
_NEVER_AN_ANTIBODY = re.compile(r"Pd|Xe|Cs|Ba|Os|Ir|Pb|Ar|BCKG|I127|127I|Ce140|140Ce|Rh103|103Rh")
# How FlowJo and others mark a channel that they have compensated.
_COMPENSATED = re.compile(r"(?:FJ)?Comp[-_](.+)|<(.+)>", re.IGNORECASE)

_KINDS = {
    "time": r"^(hdr t$|time( ?stamp|\d)?\b)",
    "scatter": r"^[vb]?(fsc|ssc)|^(fs|ss)\b",
    "event": r"^((event|cell) ?(length|id|num(ber)?|index|count(er)?|#)?|length|cent(er|re)|offset|residual|amplitude"
    r"|file ?num(ber)?|sample ?id|hdr \w+|count(er)?|index|drop phase)$|\b(width|tof|bits)$|(?<!bcl) w$",
    "dna": r"^(\w+ )?dna ?\d*\b|intercalator|iridium|hoechst",
    "barcode": r"\bbc ?\d*\b|barcod|\bmcb ?\d*\b|mahalanobis|separation dist",
    "viability": r"viab|\blive|dead\b|cisplatin|zombie|\bdapi\b|\b7 ?aad\b|^l ?d$",
    "bead": r"bead|^eq ?\d*$",
    "empty": r"^(empty|blank|unused|background|bckg|environ\w*) ?\d*$",
}
# Neither intensities nor, therefore, put through arcsinh.
LINEAR_KINDS = ("time", "event", "scatter")


def _kind(name: str) -> str:
    words = re.sub(r"[\s_./-]+", " ", name).strip().lower()
    return next((kind for kind, pattern in _KINDS.items() if re.search(pattern, words)), "marker")


def detector(channel: str) -> str:
    """The channel's name without any mark of compensation."""
    match = _COMPENSATED.fullmatch(channel)
    return match[1] or match[2] if match else channel


def panel_of(channels: Sequence[str], descriptions: Sequence[str]) -> pd.DataFrame:
    """Each channel and its kind, by marker. Of channels that share a name, only a sole marker keeps it plain."""
    names = marker_names(channels, descriptions)
    kinds = channel_kinds(names, channels)
    uses = Counter(names)
    marker_uses = Counter(name for name, kind in zip(names, kinds, strict=True) if kind == "marker")
    index = [
        name if (marker_uses if kind == "marker" else uses)[name] == 1 else f"{name} ({detector(channel)})"
        for name, channel, kind in zip(names, channels, kinds, strict=True)
    ]
    return pd.DataFrame({"channel": channels, "kind": kinds}, index=index)


def channel_kinds(names: Sequence[str], channels: Sequence[str]) -> list[str]:
    """For each channel, ``"marker"`` or what else it records."""
    kinds = [_kind(name) for name in names]
    compensated = {detector(channel) for channel in channels if detector(channel) != channel}
    unnamed = [bool(_BARE_ISOTOPE.fullmatch(name)) for name in names]
    # A metal with no name carried no antibody, unless the file names none at all.
    has_names = any(kind == "marker" and not bare for kind, bare in zip(kinds, unnamed, strict=True))
    for i, channel in enumerate(channels):
        if unnamed[i] and (has_names or _NEVER_AN_ANTIBODY.search(channel)):
            kinds[i] = "empty"
        # A detector may be named after a dye that it did not measure, but never after time, scatter or a width.
        elif (own_kind := _kind(detector(channel))) in LINEAR_KINDS:
            kinds[i] = own_kind
        elif channel in compensated:
            kinds[i] = "uncompensated"
    return kinds


def marker_names(channels: Sequence[str], descriptions: Sequence[str]) -> list[str]:
    """Each channel's description or else its own name, without the metal tag."""
    given = [
        description.strip() or detector(channel) for channel, description in zip(channels, descriptions, strict=True)
    ]
    return [_TAG.sub("", name).strip() or name for name in given]
