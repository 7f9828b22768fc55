"""Write groups.json: scattered groups of rows, with scikit-learn's NDCG and AUC.

Run `make fixtures` from the repository's root.
"""

import json
from pathlib import Path

import numpy as np
import sklearn
from sklearn.metrics import ndcg_score, roc_auc_score

ROWS, GROUPS = 300, 16


def case(rng: np.random.Generator, grades: int) -> dict[str, object]:
    groups = (GROUPS * rng.random(ROWS) ** 2).astype(int)
    labels = rng.integers(grades, size=ROWS) * (rng.random(ROWS) < 0.6)
    labels[groups == 3], labels[groups == 4] = 0, 1
    scores = np.round(2 * (rng.normal(size=ROWS) + labels / grades)) / 2  # with many ties
    weights = rng.integers(1, 9, size=ROWS) / 4
    ndcgs, aucs = [], []
    for group in np.unique(groups):
        y, s, w = (column[groups == group] for column in (labels, scores, weights))
        if y.max() > 0:
            ndcgs.append((ndcg_score([y], [s], k=10), w.mean()))
        # Every two grades are a binary problem, weighted by its pairs.
        parts = []
        for high in np.unique(y):
            for low in np.unique(y[y < high]):
                rows = (y == high) | (y == low)
                auc = roc_auc_score(y[rows] == high, s[rows], sample_weight=w[rows])
                parts.append((auc, w[y == high].sum() * w[y == low].sum()))
        if parts:
            aucs.append((mean(parts), w.sum()))
    columns = {"groups": groups, "labels": labels, "scores": scores, "weights": weights}
    return {name: column.tolist() for name, column in columns.items()} | {"ndcg": mean(ndcgs), "auc": mean(aucs)}


def mean(weighted: list[tuple[float, float]]) -> float:
    return float(sum(x * w for x, w in weighted) / sum(w for _, w in weighted))


def main() -> None:
    rng = np.random.default_rng(1)
    fixture = {"sklearn": sklearn.__version__, "binary": case(rng, 2), "graded": case(rng, 5)}
    Path(__file__).with_name("groups.json").write_text(json.dumps(fixture, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
