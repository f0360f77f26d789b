"""Which handwritten digits are worth labelling?

    python examples/active_learning.py

The trees of a forest, fitted to the labels so far, stand for draws from the belief.
The data are scikit-learn's copy of the optical digits of Alpaydin and Kaynak (UCI).
"""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.ensemble import ExtraTreesClassifier

import lindley as ly

TREES, BATCH, ROUNDS = 200, 3, 15


def predictive_draws(rng, inputs, labels, known):
    """(items, draws, classes)."""
    forest = ExtraTreesClassifier(TREES, random_state=int(rng.integers(2**31)))
    trees = forest.fit(inputs[known], labels[known]).estimators_
    return np.stack([tree.predict_proba(inputs) for tree in trees], axis=1)


STRATEGIES = {
    "random": lambda rng, pool, targets: rng.choice(len(pool), BATCH, replace=False),
    "BALD": lambda rng, pool, targets: ly.active.bald(pool).argsort()[-BATCH:],
    "BatchBALD": lambda rng, pool, targets: ly.active.batch_bald(pool, BATCH)[0],
    "EPIG": lambda rng, pool, targets: ly.active.epig(pool, targets).argsort()[-BATCH:],
}


def main():
    inputs, labels = load_digits(return_X_y=True)
    inputs /= 16
    pool, test = np.split(np.random.default_rng(0).permutation(len(labels)), [1000])
    for name, choose in STRATEGIES.items():
        rng, accuracies = np.random.default_rng(1), []
        known = pool[np.unique(labels[pool], return_index=True)[1]]  # one of each digit
        for _ in range(ROUNDS + 1):
            draws = predictive_draws(rng, inputs, labels, known)
            accuracies.append((draws[test].mean(axis=1).argmax(axis=1) == labels[test]).mean())
            left = np.setdiff1d(pool, known)
            known = np.append(known, left[choose(rng, draws[left], draws[pool[:100]])])
        print(f"{name:>10}: accuracy by round", *(f"{each:.2f}" for each in accuracies))


if __name__ == "__main__":
    main()
