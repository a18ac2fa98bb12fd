"""A treatment as a value: its names, each with a dose, and a time."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

JOIN = "+"


@dataclass(frozen=True, order=True)
class Treatment:
    """What an arm received. Equal treatments compare equal, in whichever order their parts were named."""

    names: tuple[str, ...]
    """Sorted. Controls have none, and a combination has several."""
    doses: tuple[float, ...]
    """One for each name. They are 0 where the data has no doses."""
    time: float = 0.0
    """0 where the data has no times."""

    @classmethod
    def of(cls, label: str, dose: float = 0.0, time: float = 0.0) -> Treatment:
        """The treatment of cells with this label, in which ``+`` joins the parts of a combination."""
        names = parts_of(label)
        return cls(names, (float(dose),) * len(names), float(time))

    @classmethod
    def together(cls, treatments: Iterable[Treatment]) -> Treatment:
        """Several treatments of one time, applied at once."""
        treatments = list(treatments)
        parts = sorted(part for each in treatments for part in zip(each.names, each.doses, strict=True))
        return cls(tuple(name for name, _ in parts), tuple(dose for _, dose in parts), treatments[0].time)

    @property
    def label(self) -> str:
        return JOIN.join(self.names)

    @property
    def parts(self) -> list[Treatment]:
        """The single treatments of a combination."""
        return [Treatment((name,), (dose,), self.time) for name, dose in zip(self.names, self.doses, strict=True)]


def parts_of(label: str) -> tuple[str, ...]:
    """The sorted names in a label. In ``Ca2+``, ``(+)-JQ1`` and ``K+ high`` the sign is part of one name."""
    parts = label.split(JOIN)
    spaced_alike = all(left.endswith(" ") == right.startswith(" ") for left, right in pairwise(parts))
    names = [part.strip() for part in parts]
    whole = all(name and name.count("(") == name.count(")") and name[0] not in "/-" for name in names)
    return tuple(sorted(names)) if len(names) > 1 and whole and spaced_alike else (label,)
