"""The model file: tensors in safetensors, and everything else as JSON in its metadata."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from ntsc._design.arms import described
from ntsc._design.strata import Columns
from ntsc._files import PathLike, atomic, check_writable
from ntsc._keys import FORMAT_VERSION
from ntsc._modalities.markers import Markers
from ntsc._modalities.molecules import Molecules
from ntsc._modalities.peaks import Peaks
from ntsc._modalities.statistics import ArmStatistics
from ntsc._model.fingerprints import Fingerprints
from ntsc._model.fitted import Fitted, FittedPart, Setup
from ntsc._model.format1 import from_format1
from ntsc._network.drawing import load_drawing
from ntsc._network.options import Options
from ntsc._reading.features import FeatureSet
from ntsc._tuning.method import Tuning

FORMAT = "ntsc.NTNet"
MODALITIES = {"molecules": Molecules, "markers": Markers, "peaks": Peaks}
SETTINGS = ("layer", "use_raw", "rows", "log_base")


def save(fitted: Fitted, path: PathLike, *, overwrite: bool) -> None:
    target = check_writable(path, overwrite=overwrite)
    if target.exists() and target.stat().st_size and not is_model(target):
        raise FileExistsError(
            f"'{path}' exists and is no ntsc model, and only a model is replaced. Choose another name."
        )
    arrays: dict[str, np.ndarray] = {}
    parts = []
    for number, part in enumerate(fitted.parts):
        features = part.features
        modality = vars(features.modality)
        tables = {
            "features": {"members": features.members, "modelled": features.modelled},
            "modality": {name: value for name, value in modality.items() if isinstance(value, np.ndarray)},
            "arms": part.statistics.arrays(),
            "drawing": part.drawing.arrays(),
            "fingerprints": vars(part.fingerprints) if part.fingerprints else {},
        }
        arrays |= {f"{number}.{owner}.{name}": table for owner in tables for name, table in tables[owner].items()}
        kind = next(name for name, each in MODALITIES.items() if isinstance(features.modality, each))
        plain = {name: value for name, value in modality.items() if name not in tables["modality"]}
        parts.append({"name": features.name, "kind": kind, "modality": plain})
    arrays = {name: np.ascontiguousarray(table) for name, table in arrays.items()}
    description = json.dumps({
        "options": asdict(fitted.setup.options),
        "columns": asdict(fitted.columns),
        "genes": fitted.genes.tolist(),
        "symbols": None if fitted.symbols is None else fitted.symbols.tolist(),
        "arms": fitted.table.drop(columns=["treatment", "is_control"]).to_dict("list"),
        "parts": parts,
        **{name: getattr(fitted, name) for name in SETTINGS},
    })  # fmt: skip
    metadata = {"format": FORMAT, "format_version": str(FORMAT_VERSION), "model": description}
    with atomic(path, overwrite=overwrite) as scratch:
        scratch.touch()
        usual_access = scratch.stat().st_mode
        try:
            save_file(arrays, scratch, metadata | {"sha256": _digest(description, arrays)})
        except SafetensorError as error:
            raise OSError(f"The model could not be written to '{path}' ({error}).") from None
        scratch.chmod(usual_access)


def is_model(path: Path) -> bool:
    try:
        with safe_open(path, framework="numpy") as file:
            return (file.metadata() or {}).get("format") == FORMAT
    except SafetensorError, OSError:
        return False


def load(path: PathLike, device: torch.device) -> Fitted:
    path = Path(path).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"There is no model file at '{path}'. Give the path that NTNet.save wrote to.")
    try:
        with safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
            version = _format_version(path, metadata)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise ValueError(
            f"'{path}' is cut off, or is not an ntsc model file ({error}). Copy it again, or save the model anew."
        ) from None
    if metadata.get("sha256") != _digest(metadata.get("model", ""), arrays):
        raise ValueError(f"'{path}' is damaged: it does not match its checksum. Copy it again, or save the model anew.")
    model = json.loads(metadata["model"])
    setup = Setup(Options(**_with_tuples(model["options"])), Tuning(), device)
    return from_format1(model, arrays, setup) if version == 1 else _assemble(model, arrays, setup)


def _format_version(path: Path, metadata: dict[str, str]) -> int:
    version = metadata.get("format_version", "")
    if metadata.get("format") != FORMAT or not version.isdecimal():
        raise ValueError(f"'{path}' is a safetensors file, but not an ntsc model. Give a file written by NTNet.save.")
    if int(version) > FORMAT_VERSION:
        raise ValueError(
            f"'{path}' has format version {version}, which is newer than the {FORMAT_VERSION} that this ntsc reads."
            " Upgrade ntsc."
        )
    return int(version)


def _assemble(model: dict[str, Any], arrays: dict[str, np.ndarray], setup: Setup) -> Fitted:
    def under(prefix: str) -> dict[str, np.ndarray]:
        return {name.removeprefix(prefix): table for name, table in arrays.items() if name.startswith(prefix)}

    parts = []
    for number, part in enumerate(model["parts"]):
        modality = MODALITIES[part["kind"]](**_with_tuples(part["modality"]), **under(f"{number}.modality."))
        features = FeatureSet(part["name"], **under(f"{number}.features."), modality=modality)
        drawing = load_drawing(under(f"{number}.drawing."), setup.options, setup.tuning.drawing, setup.device)
        hashes = under(f"{number}.fingerprints.")
        statistics = ArmStatistics(**under(f"{number}.arms."))
        parts.append(FittedPart(features, statistics, drawing, Fingerprints(**hashes) if hashes else None))
    columns = Columns(**_with_tuples(model["columns"]))
    table = described(pd.DataFrame(model["arms"]), columns.control)
    genes = np.array(model["genes"], dtype=object)
    symbols = None if model["symbols"] is None else np.array(model["symbols"], dtype=object)
    return Fitted(setup, columns, table, parts, genes, symbols, **{name: model[name] for name in SETTINGS})


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}


def _digest(description: str, arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(description.encode())
    for name in sorted(arrays):
        digest.update(f"{name}{arrays[name].dtype}{arrays[name].shape}".encode())
        digest.update(arrays[name].ravel().view(np.uint8).data)
    return digest.hexdigest()
