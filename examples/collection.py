"""One PCA over many study files, and a look at whether it shows biology or batches.

python examples/collection.py                               # makes its own small collection
python examples/collection.py 'studies/*.txt.gz' samples.csv
"""

import sys
import tempfile
from pathlib import Path

from studies import write_studies

import vastpca


def analyse(files: str, sheet: str | None = None) -> vastpca.Result:
    result = vastpca.fit(files, 5, sheet=sheet, top_variable=1000)
    print(result)
    print(result.associate())
    return result


if len(sys.argv) > 1:
    result = analyse(*sys.argv[1:3])
else:
    with tempfile.TemporaryDirectory() as folder:
        write_studies(Path(folder))
        result = analyse(f"{folder}/study*.tsv.gz", f"{folder}/samples.csv")
