"""Naming cytometry channels, and telling markers from the instrument's own channels."""

import re
from collections import Counter
from collections.abc import Sequence

_ELEMENTS = "Y|Rh|Pd|Cd|In|Sn|I|Te|Xe|Cs|Ba|La|Ce|Pr|Nd|Sm|Eu|Gd|Tb|Dy|Ho|Er|Tm|Yb|Lu|Os|Ir|Pt|Pb|Bi|Ar|Rb|Sr|BCKG"
# Case matters: Cd114 is cadmium, and CD114 a marker.
_ISOTOPE = rf"(?:\d{{2,3}}(?:{_ELEMENTS})|(?:{_ELEMENTS})\d{{2,3}})"
_BARE_ISOTOPE = re.compile(rf"\(?{_ISOTOPE}\)?(?:D[di])?|1\d\d")
_TAG = re.compile(rf"^{_ISOTOPE}(?:D[di])?[_ -]+|\([^()]*\)D[di]$")
_NEVER_AN_ANTIBODY = re.compile(r"Pd|Xe|Cs|Ba|Os|Ir|Pb|Ar|BCKG|I127|127I|Ce140|140Ce|Rh103|103Rh")

_KINDS = {
    "time": r"^(hdr t|time( ?stamp)?)$",
    "event": r"^((event|cell) ?(length|id|num(ber)?|index|count|#)?|length|cent(er|re)|offset|width|residual|amplitude"
    r"|file ?num(ber)?|sample ?id)$",
    "scatter": r"^[vb]?(fsc|ssc)|^(fs|ss)\b",
    "dna": r"^(\w+ )?dna ?\d*\b|intercalator|iridium|hoechst",
    "barcode": r"\bbc ?\d*\b|barcod|\bmcb ?\d*\b|mahalanobis|separation dist",
    "viability": r"viab|\blive|dead\b|cisplatin|zombie|\bdapi\b|\b7 ?aad\b|^l ?d$",
    "bead": r"bead|^eq ?\d*$",
    "empty": r"^(empty|blank|unused|background|bckg|environ\w*) ?\d*$",
}
# Neither intensities nor, therefore, put through arcsinh.
LINEAR_KINDS = ("time", "event", "scatter")


def _words(name: str) -> str:
    return re.sub(r"[\s_./-]+", " ", name).strip().lower()


def channel_kinds(names: Sequence[str], channels: Sequence[str]) -> list[str]:
    """For each channel, ``"marker"`` or what else it records."""
    kinds = [
        next((kind for kind, pattern in _KINDS.items() if re.search(pattern, _words(name))), "marker") for name in names
    ]
    unnamed = [bool(_BARE_ISOTOPE.fullmatch(name)) for name in names]
    # A metal with no name carried no antibody, unless the file names none at all.
    has_names = any(kind == "marker" and not bare for kind, bare in zip(kinds, unnamed, strict=True))
    for i, channel in enumerate(channels):
        if unnamed[i] and (has_names or _NEVER_AN_ANTIBODY.search(channel)):
            kinds[i] = "empty"
        elif re.search(_KINDS["scatter"], _words(channel)):
            kinds[i] = "scatter"
    return kinds


def marker_names(channels: Sequence[str], descriptions: Sequence[str]) -> list[str]:
    """Each channel's description or else its own name, without the metal tag."""
    given = [
        description.strip() or channel.strip() for channel, description in zip(channels, descriptions, strict=True)
    ]
    return [_TAG.sub("", name).strip() or name for name in given]


def unique_names(names: Sequence[str], channels: Sequence[str]) -> list[str]:
    """Add the channel to any name that several share."""
    uses = Counter(names)
    return [name if uses[name] == 1 else f"{name} ({channel})" for name, channel in zip(names, channels, strict=True)]
