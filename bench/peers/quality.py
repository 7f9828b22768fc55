"""Compare Gradmesh's defaults with a tuned one-hot linear model, on generated clicks and ratings.

The peer is given every advantage: it trains on all the rows that Gradmesh also
validates on, and its penalty is the one that scores best on the test rows.
"""

import argparse
import json
import subprocess
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score, root_mean_squared_error
from sklearn.preprocessing import OneHotEncoder

Data = tuple[np.ndarray, np.ndarray]  # an id for each field, and a label
random = np.random.default_rng(1)


def draw(rows: int, ids: int, head: float) -> np.ndarray:
    """Draw ids from a Zipf law whose head is flattened over about that many."""
    weights = (np.arange(1, ids + 1) + head) ** -1.05
    return random.choice(ids, rows, p=weights / weights.sum())


def scores(fields: np.ndarray, single: float, pair: float) -> np.ndarray:
    """Add up an effect of each id, and one of rank 3 for each neighbouring pair of fields."""
    total = sum(single * random.normal(size=column.max() + 1)[column] for column in fields.T)
    vectors = [random.normal(size=(column.max() + 1, 3))[column] for column in fields.T]
    return np.asarray(total + sum(pair * (a * b).sum(1) for a, b in zip(vectors[::2], vectors[1::2], strict=True)))


def clicks(rows: int, sizes: list[int], single: float, pair: float) -> Data:
    fields = np.stack([draw(rows, size, 0) for size in sizes], axis=1)
    odds = scores(fields, single, pair)
    return fields, (random.logistic(size=rows) < odds - odds.mean() - 1.5).astype(int)


def ratings(rows: int, users: int, items: int) -> Data:
    fields = np.stack([draw(rows, users, users / 15), draw(rows, items, items / 30)], axis=1)
    return fields, np.clip(np.round(3.5 + scores(fields, 0.43, 0.23) + 0.85 * random.normal(size=rows)), 1, 5)


def peer(train: Data, test: Data, regression: bool) -> float:
    encoder = OneHotEncoder(handle_unknown="ignore").fit(train[0])
    x, unseen = encoder.transform(train[0]), encoder.transform(test[0])
    penalties = (0.3, 1, 3, 10, 30, 100)
    if regression:
        return min(root_mean_squared_error(test[1], Ridge(p).fit(x, train[1]).predict(unseen)) for p in penalties)
    models = (LogisticRegression(C=1 / p, max_iter=2000).fit(x, train[1]) for p in penalties)
    return max(roc_auc_score(test[1], model.decision_function(unseen)) for model in models)


def ours(gradmesh: str, folder: Path, train: Data, test: Data, regression: bool, flags: list[str]) -> float:
    header = ",".join([*(f"field{i}_id" for i in range(train[0].shape[1])), "label"])
    for name, data in (("train.csv", train), ("test.csv", test)):
        np.savetxt(folder / name, np.column_stack(data), fmt="%d", delimiter=",", header=header, comments="")
    task = "regression" if regression else "binary"
    for args in (
        ["train", "train.csv", "--label", "label", "--task", task, "--out", "quality", "--force", *flags],
        ["eval", "quality", "test.csv", "--json"],
    ):
        out = subprocess.run([gradmesh, *args], cwd=folder, check=True, capture_output=True).stdout
    return json.loads(out)["rmse" if regression else "auc"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gradmesh")
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    few, many = [5000, 3000, 100, 10, 2000, 50, 7, 20000], [1400, 550, 200000, 300, 20, 12000, 600, 3, 50000, 27, 10, 4500]
    sets = {
        "50,000 clicks, 8 fields, no pair effects": clicks(50_000, few, 0.35, 0),
        "50,000 clicks, 8 fields, pair effects": clicks(50_000, few, 0.35, 0.3),
        "10,000 clicks, 24 fields, pair effects": clicks(10_000, 2 * many, 0.2, 0.15),
        "200,000 clicks, 24 fields, pair effects": clicks(200_000, 2 * many, 0.2, 0.15),
        "100,000 ratings, 943 users, 1,682 items": ratings(100_000, 943, 1682),
        "100,000 ratings, 15,000 users, 8,000 items": ratings(100_000, 15_000, 8000),
    }
    print("| generated data | metric | defaults | `--model linear` | tuned one-hot model |\n|---|---|--:|--:|--:|")
    for name, (fields, labels) in sets.items():
        cut, regression = len(labels) * 4 // 5, "ratings" in name
        train, test = (fields[:cut], labels[:cut]), (fields[cut:], labels[cut:])
        figures = [ours(args.gradmesh, args.folder, train, test, regression, flags) for flags in ([], ["--model", "linear"])]
        figures.append(peer(train, test, regression))
        print(f"| {name} | {'RMSE' if regression else 'AUC'} | {' | '.join(f'{x:.4f}' for x in figures)} |")


if __name__ == "__main__":
    main()
