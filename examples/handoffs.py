"""Clustering, classification, nearest samples, ICA and t-SNE: scikit-learn on vastpca's scores."""

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.decomposition import FastICA
from sklearn.linear_model import LogisticRegression
from sklearn.manifold import TSNE, trustworthiness
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import NearestNeighbors

import vastpca

# Simulated expression: three tissues, and a stress response that strikes a few samples of each.
rng = np.random.default_rng(0)
tissue = np.repeat(["liver", "lung", "skin"], 50)
stress = rng.random(150) ** 6
programs = np.column_stack([tissue == "liver", tissue == "lung", stress])
expression = pd.DataFrame(
    programs @ rng.standard_normal((3, 500)) + rng.standard_normal((150, 500)),
    index=[f"{name}{number}" for number, name in enumerate(tissue)],
)

result = vastpca.fit(expression, n_components=10)
keep = result.retention().set_index("rule").n_components["gavish-donoho"]
scores = result.scores.iloc[:, :keep]

clusters = KMeans(3, n_init=10, random_state=0).fit_predict(scores)
agreement = adjusted_rand_score(tissue, clusters)
print(f"Clusters against tissues: adjusted Rand index {agreement:.2f}")

# The PCA saw no labels, but did see every sample. For a strict estimate, fit it within each fold.
accuracy = cross_val_score(LogisticRegression(), scores, tissue).mean()
print(f"Tissue from the scores: accuracy {accuracy:.2f}")

_, positions = NearestNeighbors(n_neighbors=3).fit(scores).kneighbors()
nearest = scores.index[positions[0]]
print(f"Nearest to {scores.index[0]}:", *nearest)

whitened = result.whitened_scores().iloc[:, :keep]
sources = FastICA(whiten=False, random_state=0).fit_transform(whitened)
recovery = max(abs(np.corrcoef(source, stress)[0, 1]) for source in sources.T)
print(f"Best independent component against stress: correlation {recovery:.2f}")

embedding = TSNE(max_iter=300, random_state=0).fit_transform(scores)
trust = trustworthiness(scores, embedding)
print(f"t-SNE: trustworthiness {trust:.2f}")
