"""The model file: tensors in safetensors, and everything else as JSON in its metadata."""

import hashlib
import json
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save as serialise

from ntsc._files import PathLike, atomic
from ntsc._keys import FORMAT_VERSION
from ntsc.core.arms import Arms
from ntsc.core.autoencoder import Autoencoder
from ntsc.core.fingerprint import Fingerprints
from ntsc.core.network import Network
from ntsc.data.labels import Columns
from ntsc.data.reference import Reference
from ntsc.data.scale import Scale
from ntsc.model.fitted import Fitted
from ntsc.model.options import Options

FORMAT = "ntsc.NTNet"


def save(fitted: Fitted, path: PathLike, *, overwrite: bool) -> None:
    network, reference = fitted.network, fitted.reference
    tables = {
        "active": fitted.active,
        "mean": fitted.mean,
        "loss": fitted.loss,
        "reference.columns": reference.columns,
        "reference.library": reference.library,
        "network.centre": network.centre,
        "network.axes": network.axes,
        "network.spread": network.spread,
        "network.parameters": network.autoencoder.parameters,
        **{f"arms.{name}": table for name, table in vars(fitted.arms).items()},
        **{f"fingerprints.{name}": table for name, table in vars(fitted.fingerprints).items()},
    }
    arrays = {
        name: np.array(table.cpu().numpy() if isinstance(table, torch.Tensor) else table, order="C")
        for name, table in tables.items()
        if table is not None
    }
    description = json.dumps({
        "options": asdict(fitted.options),
        "columns": asdict(fitted.columns),
        "layer": fitted.layer,
        "scale": asdict(reference.scale),
        "total_range": reference.total_range,
        "genes": reference.genes.tolist(),
        "arms": fitted.table.to_dict("list"),
        "widths": network.autoencoder.widths,
    })  # fmt: skip
    metadata = {
        "format": FORMAT,
        "format_version": str(FORMAT_VERSION),
        "model": description,
        "sha256": _digest(description, arrays),
    }
    with atomic(path, overwrite=overwrite) as scratch:
        scratch.write_bytes(serialise(arrays, metadata))


def load(path: PathLike, device: torch.device) -> Fitted:
    path = Path(path).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"There is no model file at '{path}'. Give the path that NTNet.save wrote to.")
    try:
        with safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
            _check_format(path, metadata)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise ValueError(
            f"'{path}' is cut off, or is not an ntsc model file ({error}). Copy it again, or save the model anew."
        ) from None
    if metadata.get("sha256") != _digest(metadata.get("model", ""), arrays):
        raise ValueError(f"'{path}' is damaged: it does not match its checksum. Copy it again, or save the model anew.")
    return _assemble(json.loads(metadata["model"]), arrays, device)


def _check_format(path: Path, metadata: dict[str, str]) -> None:
    version = metadata.get("format_version", "")
    if metadata.get("format") != FORMAT or not version.isdecimal():
        raise ValueError(f"'{path}' is a safetensors file, but not an ntsc model. Give a file written by NTNet.save.")
    if int(version) > FORMAT_VERSION:
        raise ValueError(
            f"'{path}' has format version {version}, which is newer than the {FORMAT_VERSION} that this ntsc reads."
            " Upgrade ntsc."
        )


def _assemble(model: dict[str, Any], arrays: dict[str, np.ndarray], device: torch.device) -> Fitted:
    def tensor(name: str) -> torch.Tensor:
        return torch.tensor(arrays[name], device=device)

    reference = Reference(
        genes=np.array(model["genes"], dtype=object),
        columns=arrays["reference.columns"],
        scale=Scale(**model["scale"]),
        library=arrays["reference.library"],
        total_range=tuple(model["total_range"]),
    )
    network = Network(
        tensor("network.centre"),
        tensor("network.axes") if "network.axes" in arrays else None,
        tensor("network.spread"),
        Autoencoder(tuple(model["widths"]), tensor("network.parameters")),
    )
    return Fitted(
        options=Options(**{**model["options"], "hidden": tuple(model["options"]["hidden"])}),
        columns=Columns(**model["columns"]),
        layer=model["layer"],
        reference=reference,
        active=arrays["active"],
        mean=arrays["mean"],
        table=pd.DataFrame(model["arms"]),
        arms=Arms(**{field.name: tensor(f"arms.{field.name}") for field in fields(Arms)}),
        network=network,
        loss=arrays["loss"],
        fingerprints=Fingerprints(arrays["fingerprints.bands"], arrays["fingerprints.hashes"]),
    )


def _digest(description: str, arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(description.encode())
    for name in sorted(arrays):
        digest.update(f"{name}{arrays[name].dtype}{arrays[name].shape}".encode() + arrays[name].tobytes())
    return digest.hexdigest()
