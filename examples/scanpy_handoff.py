"""From raw counts to a UMAP: vastpca does the PCA, and scanpy goes on as usual."""

import numpy as np
import pandas as pd
import scanpy as sc
from scipy import sparse
from sklearn.metrics import silhouette_score

import vastpca

# Simulated counts of three cell types, each with its own expression of 1,000 genes.
rng = np.random.default_rng(0)
kinds = pd.Categorical(rng.choice(["B", "NK", "T"], 600))
rates = rng.lognormal(-1.5, 1.2, 1000) * rng.lognormal(0, 0.6, (3, 1000))
counts = sparse.csr_matrix(rng.poisson(rates[kinds.codes]))
adata = sc.AnnData(counts, obs={"cell_type": kinds})

# In place of normalize_total, log1p, highly_variable_genes, scale and pca. The counts stay as
# they are. For data larger than memory, give the path of the .h5ad file.
result = vastpca.fit(
    adata,
    normalize=10_000,
    log="log1p",
    top_variable=300,
    variable_by="dispersion",
    scale=True,
    n_components=15,
)
result.annotate(adata)

sc.pp.neighbors(adata)
sc.tl.umap(adata)

separation = silhouette_score(adata.obsm["X_umap"], kinds)
print(f"Silhouette of the cell types in the UMAP: {separation:.2f}")
