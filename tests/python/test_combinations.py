"""The features of a run in each pair, in larger sets and all at once, against a naive model."""

import itertools
import random

import pytest
from combination_support import OTHERS, SEEDS, STORES, play

PAIRS = [*itertools.product(STORES, OTHERS), *itertools.combinations(OTHERS, 2)]
ALL = [OTHERS, *((store, *OTHERS) for store in STORES)]


@pytest.fixture
def trial(memory, unreliable, monkeypatch):
    def start(features, seed):
        url = f"file://{memory}/store" if "url_alone" in features else unreliable
        play(features, seed, memory, url, monkeypatch)

    return start


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("features", PAIRS, ids="+".join)
def test_a_pair_of_features_follows_the_model(trial, features, seed):
    trial(features, seed)


@pytest.mark.parametrize("seed", range(6 * len(SEEDS)))
def test_a_larger_set_follows_the_model(trial, seed):
    choices = random.Random(seed)
    trial([STORES[seed % 3], *choices.sample(OTHERS, choices.randrange(3, 6))], seed)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("features", ALL, ids=["folder", *STORES])
def test_all_features_at_once_follow_the_model(trial, features, seed):
    trial(features, seed)
