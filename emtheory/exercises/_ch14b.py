"""Chapter 14, second page: more mixtures."""

import numpy as np

from emtheory._base.types import Rng
from emtheory.exercises._attempt import Attempt


def more_known_weight(held_weights: Attempt, rng: Rng) -> None:
    for K, first in (3, 0.5), (2, 0.1), (5, 0.8):
        shares = rng.dirichlet(np.full(K - 1, 5))
        sizes = np.append(rng.uniform(5, 20), 40 * shares)
        wanted = np.append(first, (1 - first) * shares)
        held_weights.expect("the weights", held_weights(sizes, first), wanted)


def more_no_answer(item_probs: Attempt, rng: Rng) -> None:
    for K, levels, skips in (2, [1, 2, 3], 0), (2, [1, 2], 2), (3, [0, 5, 7, 9], 3):
        answers = rng.choice(levels, 6)
        column = np.append(answers, np.full(skips, np.nan))
        r = rng.dirichlet(np.ones(K), len(column))
        wanted = [[np.average(answers == c, weights=w) for c in levels] for w in r[:6].T]
        item_probs.expect("the probabilities", item_probs(column, r, np.array(levels)), wanted)
