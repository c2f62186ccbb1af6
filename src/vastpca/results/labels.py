"""Text labels as a Zarr array of one chunk."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numcodecs import VLenUTF8

from vastpca.results.marks import ROOT
from vastpca.results.places import Place, read_errors
from vastpca.results.shards import array_metadata, checksum, verified


@dataclass(frozen=True)
class StoredLabels:
    place: Place
    shape: tuple[int, ...]
    output: Place  # what the user calls the store
    dtype = np.dtype(object)

    @classmethod
    def described(cls, place: Place, metadata: dict[str, Any], output: Place) -> "StoredLabels":
        return cls(place, tuple(metadata["shape"]), output)

    def write(self, labels: np.ndarray) -> None:
        content = VLenUTF8().encode(labels.astype(object))
        codecs = [{"name": "vlen-utf8", "configuration": {}}, {"name": "crc32c"}]
        metadata = array_metadata(self.shape, self.shape, "string", "", codecs, [self.place.name])
        self.place.make()
        (self.place / ROOT).write_json(metadata)
        (self.place / "c.0").write(content + checksum(np.frombuffer(content, np.uint8)).tobytes())

    def __getitem__(self, index: Any) -> np.ndarray:
        with read_errors(self.output, self.place.name):
            content = verified(np.frombuffer((self.place / "c.0").read(), np.uint8))
        return VLenUTF8().decode(content)[index]
