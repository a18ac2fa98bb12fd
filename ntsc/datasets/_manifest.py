"""What is known about each published data set, and how its labels become ours."""

import tomllib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
from anndata import AnnData

from ntsc._errors import listed
from ntsc._files import PathLike
from ntsc.datasets._download import Mirror, fetch
from ntsc.datasets._formats import existing

# A wheel carries the manifests inside the package; a checkout has them beside it.
_PACKAGE = Path(__file__).parents[1]
FOLDER = _PACKAGE / "data_manifests" if (_PACKAGE / "data_manifests").is_dir() else _PACKAGE.parent / "data_manifests"


@dataclass(frozen=True)
class Manifest:
    """One file of `data_manifests`; docs/datasets.md describes the fields."""

    name: str
    citation: str
    licence: str
    preprocessing: str
    split_origin: str
    split: dict[str, Any]
    treatments: list[str] = field(default_factory=list)
    obtain: str = ""
    columns: dict[str, list[str]] = field(default_factory=dict)
    labels: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    downloads: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    libraries: list[dict[str, str]] = field(default_factory=list)

    @classmethod
    def of(cls, name: str) -> Manifest:
        return cls(name, **tomllib.loads((FOLDER / f"{name}.toml").read_text(encoding="utf-8")))

    def mirrors(self, download: str = "data", **fields: str) -> list[Mirror]:
        """The mirrors of one download, with `fields` filled into addresses and file names."""
        return [
            Mirror(**entry | {key: entry[key].format(**fields) for key in ("url", "file")})
            for entry in self.downloads[download]
        ]

    def load(self, path: PathLike | None, read: Callable[[Path], AnnData]) -> AnnData:
        """Read and harmonise the user's copy or, without one, a download."""
        if path is not None:
            return self.harmonise(read(existing(path)))
        if not self.downloads:
            raise ValueError(f"{self.name} has no public address, so it needs `path`. {self.obtain}")
        return fetch(self.mirrors(), lambda file: self.harmonise(read(file)), self.name)

    def harmonise(self, adata: AnnData) -> AnnData:
        """Give `adata` our columns, labels and `uns["dataset"]`, or refuse it if it is some other data."""
        obs = adata.obs
        for column, candidates in self.columns.items():
            if found := [name for name in candidates if name in obs]:
                obs[column] = self._relabelled(column, obs[found[0]])
        key = self.split["population_key"]
        for column in ("condition", key):
            if column not in obs:
                raise ValueError(
                    f"This is not {self.name} data: it has none of the columns {listed(self.columns[column])}, "
                    f"only {listed(obs.columns)}. {self.obtain}".strip()
                )
        conditions = obs["condition"].dropna().unique().tolist()
        expected = self.treatments or sorted(set(conditions) - {"control"})
        treatments = [label for label in expected if label in conditions]
        if "control" not in conditions or not treatments:
            raise ValueError(
                f"This is not {self.name} data: its conditions are {listed(conditions)}, where 'control' and one of "
                f"{listed(expected)} are needed. {self.obtain}".strip()
            )
        adata.uns["dataset"] = {
            "name": self.name,
            "citation": self.citation,
            "licence": self.licence,
            "preprocessing": self.preprocessing,
            "split_origin": self.split_origin,
            "split": self._split(obs, treatments[0]),
        }
        return adata

    def _relabelled(self, column: str, values: pd.Series) -> pd.Categorical:
        ours = {
            spelling.casefold(): label
            for label, others in self.labels.get(column, {}).items()
            for spelling in (label, *others)
        }
        renamed = {
            value: ours.get(str(value).strip().casefold(), str(value).strip()) for value in values.dropna().unique()
        }
        return pd.Categorical(values.astype(object).map(renamed))

    def _split(self, obs: pd.DataFrame, treated: str) -> dict[str, Any]:
        key = self.split["population_key"]
        controls, treated_cells = (set(obs[key][obs["condition"] == arm].dropna()) for arm in ("control", treated))
        complete = sorted(controls & treated_cells)
        # Where the manifest names no populations, the first stands for the paper's A and the next for its B.
        sources = [label for label in self.split.get("sources", complete[:1]) if label in complete]
        others = [label for label in [*complete, *sorted(controls)] if label not in sources]
        query = [label for label in self.split.get("query", others[:1]) if label in controls]
        return {"population_key": key, "treated": treated, "sources": sources, "query": query}
