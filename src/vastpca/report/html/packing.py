"""Packs arrays into JSON as compressed bytes, for `unpacking.js` to decode in the page."""

import base64
import json
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from jinja2.utils import htmlsafe_json_dumps

Packed = dict[str, Any]
_TEXTS_AT_ONCE = 50_000


def pack_numbers(values: np.ndarray, dtype: str) -> Packed:
    """`dtype` is f8, f4, i4 or u2. As in HDF5's shuffle filter, like bytes are put together."""
    array = np.ascontiguousarray(values, f"<{dtype}")
    planes = array.view(np.uint8).reshape(-1, array.itemsize).T
    # Noisy numbers have no repeated phrases, and looking only for runs is much quicker.
    compressor = zlib.compressobj(strategy=zlib.Z_RLE)
    return _packed(compressor.compress(planes.tobytes()) + compressor.flush(), dtype)


def pack_rounded(values: np.ndarray, bits: int) -> Packed:
    """Round to at most 16 bits, or keep float32 if `bits` is 32.

    The steps are even in asinh(x), so that a few far outliers do not coarsen the bulk.
    """
    if bits == 32 or not len(values) or values.min() == values.max():
        return pack_numbers(values, "f4")
    scale = 2 * float(np.median(np.abs(values)) or np.abs(values).mean())
    compressed = np.arcsinh(values / scale)
    levels, start = 2**bits, float(compressed.min())
    step = (float(compressed.max()) - start) / levels
    codes = np.minimum((compressed - start) / step, levels - 1)
    rounding = {"levels": levels, "scale": scale, "start": start, "step": step}
    return pack_numbers(codes, "u2") | {"rounding": rounding}


def pack_texts(texts: Sequence[object], limit: float = np.inf) -> Packed | None:
    """None if they would take over `limit` bytes of the page."""
    compressor = zlib.compressobj(4)
    pieces = [compressor.compress(b"[")]
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        some = [str(text) for text in texts[start : start + _TEXTS_AT_ONCE]]
        items = json.dumps(some, separators=(",", ":"))[1:-1]
        pieces.append(compressor.compress(f"{',' if start else ''}{items}".encode()))
        if 4 / 3 * sum(map(len, pieces)) > limit:
            return None
    return _packed(b"".join([*pieces, compressor.compress(b"]"), compressor.flush()]), "text")


def as_json(data: Any) -> str:
    """JSON without any character that HTML would take for markup."""
    return htmlsafe_json_dumps(data, allow_nan=False, separators=(",", ":"))


def packed_size(data: Any) -> int:
    """About the bytes that it takes in the page."""
    return len(json.dumps(data))


def _packed(deflated: bytes, kind: str) -> Packed:
    return {"deflated": base64.b64encode(deflated).decode(), "type": kind}
