"""One data set of one FCS file.

flowio reads the header and the keywords, and scales the events. It is spared the two things that it gets wrong:
keywords with an empty value, and events of 24 bits or of mixed types.
"""

import mmap
import re
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from ntsc._settings import warn
from ntsc.datasets._formats import reading

_KIND = "an FCS file of binary events"
_BYTE_ORDERS = {"12": "<", "1234": "<", "12345678": "<", "21": ">", "4321": ">", "87654321": ">"}


def read_data_set(path: Path, data_set: int | None) -> tuple[np.ndarray, Any]:
    """Events by channels on the linear scale, and flowio's description of them."""
    offset = 0
    data = read_keywords(path, offset)
    for number in range(data_set or 0):
        if not _next_offset(data):
            raise ValueError(f"'{path.name}' has no data_set={data_set}. Counting from 0, its last is {number}.")
        offset += _next_offset(data)
        data = read_keywords(path, offset)
    # In Coulter's .lmd files, the second data set holds the same events again.
    if data_set is None and _next_offset(data) and path.suffix.lower() != ".lmd":
        warn(f"'{path.name}' holds several data sets, and the first was read. Choose with data_set=0, 1, ...")
    with reading(path, _KIND):
        data.events = _events(path, offset, data)
        return data.as_array(), data


def _next_offset(data: Any) -> int:
    return max(int(data.text.get("nextdata", 0)), 0)


def read_keywords(path: Path, offset: int) -> Any:
    try:
        import flowio
    except ImportError as error:
        raise ImportError("Reading FCS files needs flowio: pip install 'ntsc[fcs]'") from error
    # Changes to this mapping never reach the file.
    with reading(path, _KIND), path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) as content:
        header = content[offset : offset + 26]
        if not header.startswith(b"FCS"):
            raise ValueError("its header is missing")
        text = slice(offset + int(header[10:18]), offset + int(header[18:26]) + 1)
        content[text] = _without_empty_values(content[text])
        data = flowio.FlowData(content, only_text=True, nextdata_offset=offset, ignore_offset_discrepancy=True)
        if sorted(data.channels) != list(range(1, data.channel_count + 1)):
            raise ValueError(f"$PAR declares {data.channel_count} channels, and {len(data.channels)} are named")
        return data


def _without_empty_values(text: bytes) -> bytes:
    """Two delimiters after a keyword are an empty value. Only within a value are they an escaped delimiter."""
    delimiter = text[:1]
    pair = rb"([^D]+)D((?:[^D](?:[^D]|DD)*+)?)(?:D|\Z)".replace(b"D", re.escape(delimiter))
    pairs = ((key, value.strip(b" " + delimiter)) for key, value in re.findall(pair, text[1:]))
    kept = b"".join(delimiter + key + delimiter + value for key, value in pairs if value)
    return (kept + delimiter)[: len(text)].ljust(len(text))


def _events(path: Path, offset: int, data: Any) -> np.ndarray:
    words = data.text
    if words.get("mode", "L").upper() != "L":
        raise ValueError("it holds histograms")
    formats = [
        (words.get(f"p{n}datatype", data.data_type).upper(), words[f"p{n}b"]) for n in range(1, data.channel_count + 1)
    ]
    for kind, bits in formats:
        if not bits.isdigit() or int(bits) not in {"I": range(8, 65, 8), "F": [32], "D": [64]}.get(kind, []):
            raise ValueError(f"it holds values of type {kind} with {bits} bits")
    size = sum(int(bits) for _, bits in formats) // 8
    start = offset + _data_start(data, size)
    raw = np.fromfile(path, np.uint8, data.event_count * size, offset=start).reshape(data.event_count, size)
    order = _BYTE_ORDERS.get(re.sub(r"\D", "", words["byteord"]))
    if order is None:
        raise ValueError(f"its bytes are in the order {words['byteord']}")

    events = np.empty((data.event_count, data.channel_count), np.float32)
    for (kind, bits), run in groupby(range(len(formats)), formats.__getitem__):
        channels = list(run)
        width = int(bits) // 8
        block, raw = np.split(raw, [len(channels) * width], axis=1)
        if kind == "I":
            ranges = [data.pnr_values[channel] for channel in channels]
            values = _integers(block.reshape(len(block), len(channels), width), order, ranges)
        else:
            values = block.view(f"{order}f{width}")
        events[:, channels[0] : channels[-1] + 1] = values
    return events


def _data_start(data: Any, event_size: int) -> int:
    """The header and the keywords both say where the events are. One that fits $TOT is right."""
    stated = [
        (data.header["data_start"], data.header["data_stop"]),
        (int(data.text.get("begindata", 0)), int(data.text.get("enddata", 0))),
    ]
    # Rounding down allows for the many writers that end the data one byte late.
    counts = [(start, (stop + 1 - start) // event_size) for start, stop in stated if start]
    starts = {start for start, count in counts if count == data.event_count}
    if len(starts) > 1:
        raise ValueError("its header and its keywords differ on where the events start")
    if data.event_count and not starts:
        raise ValueError(f"$TOT declares {data.event_count} events, and it holds {counts[0][1] if counts else 0}")
    return min(starts, default=0)


def _integers(digits: np.ndarray, order: str, ranges: list[float]) -> np.ndarray:
    """Join the bytes on the last axis. Bits above a channel's range are the instrument's own flags."""
    width = digits.shape[2]
    padded = np.zeros((*digits.shape[:2], 4 if width <= 4 else 8), np.uint8)
    padded[:, :, :width] = digits if order == "<" else digits[:, :, ::-1]
    values = padded.view(f"<u{padded.shape[2]}")[:, :, 0]
    bits = [min((int(top) - 1).bit_length(), 8 * width) if top > 1 else 8 * width for top in ranges]
    return values & np.array([2**count - 1 for count in bits], values.dtype)
