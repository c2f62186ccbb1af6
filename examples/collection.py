"""One PCA over many study files, and a look at whether it shows biology or batches.

python examples/collection.py                               # makes its own small collection
python examples/collection.py 'studies/*.txt.gz' samples.csv [GPL96.annot.gz GPL570.annot.gz ...]
"""

import sys
import tempfile
from pathlib import Path

from studies import write_studies

import vastpca


def analyse(files: str, sheet: str | None = None, *platforms: str | Path) -> vastpca.Result:
    result = vastpca.fit(
        files,
        5,
        sheet=sheet,
        feature_sheet=platforms,
        match_by="Gene symbol" if platforms else None,
        top_variable=1000,
    )
    print(result)
    print(result.associate())
    return result


if len(sys.argv) > 1:
    result = analyse(*sys.argv[1:])
else:
    with tempfile.TemporaryDirectory() as folder:
        write_studies(Path(folder))
        platforms = sorted(Path(folder).glob("*.annot.gz"))
        result = analyse(f"{folder}/*_series_matrix.txt.gz", f"{folder}/samples.csv", *platforms)
