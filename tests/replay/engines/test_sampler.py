import math

import pytest
import torch

from goldgate.replay.engines.transformers.rows import Decoding, Draw, exponentials, scores, warped

pytestmark = pytest.mark.slow

CPU = torch.device("cpu")
N = 20_000
SEEDS = [Draw(seed, 0) for seed in range(N)]
POSITIONS = [Draw(2**31 - 1, position) for position in range(N)]
CHANCES = torch.tensor([0.05, 0.4, 0.02, 0.25, 0.1, 0.18])


def sample(chances, draws=SEEDS, **settings):
    logits = chances.log().expand(len(draws), -1)
    decoding = Decoding(**settings)
    return (logits if decoding.is_greedy else scores(warped(logits, decoding), draws)).argmax(1)


def assert_follows(tokens, weights):
    expected = weights / weights.sum() * len(tokens)
    counts = tokens.bincount(minlength=len(weights))
    assert ((counts - expected).abs() <= 4 * expected.sqrt()).all()


@pytest.mark.parametrize(
    ("settings", "weights"),
    [
        ({}, CHANCES),
        ({"temperature": 0.5}, CHANCES**2),
        ({"top_k": 2}, CHANCES * (CHANCES > 0.2)),
        ({"top_p": 0.8}, CHANCES * (CHANCES > 0.15)),
        ({"min_p": 0.2}, CHANCES * (CHANCES > 0.08)),
        ({"temperature": 0.5, "top_k": 3, "top_p": 0.8}, CHANCES**2 * (CHANCES > 0.2)),
        ({"temperature": 0}, (CHANCES > 0.3).float()),
    ],
)
def test_tokens_follow_the_distribution_that_the_settings_ask_for(settings, weights):
    assert_follows(sample(CHANCES, SEEDS, **settings), weights)
    assert_follows(sample(CHANCES, POSITIONS, **settings), weights)


@pytest.mark.parametrize("draws", [SEEDS, POSITIONS])
def test_neighbouring_seeds_and_positions_are_independent(draws):
    tokens = sample(CHANCES, draws)
    assert_follows(tokens[0::2] * 6 + tokens[1::2], CHANCES.outer(CHANCES).flatten())


def test_the_next_seed_does_not_repeat_the_next_position():
    later = sample(CHANCES, [Draw(seed - 1, 1) for seed in range(N)])
    assert_follows(sample(CHANCES) * 6 + later, CHANCES.outer(CHANCES).flatten())


def test_the_rare_tokens_of_a_large_vocabulary_get_their_share():
    chances = torch.full((150_000,), 0.3 / 150_000)
    chances[7] = 0.7
    tokens = torch.cat([sample(chances, SEEDS[n : n + 10]) for n in range(0, 400, 10)])
    thirds = torch.where(tokens == 7, 3, tokens // 50_000)
    assert_follows(thirds, torch.tensor([0.1, 0.1, 0.1, 0.7]))


def test_noise_is_finer_than_the_24_bits_of_a_float():
    noise = exponentials(SEEDS[:40], 150_000, CPU)
    smallest = noise[noise < 2**-16]
    assert abs(len(smallest) - noise.numel() / 2**16) < 4 * math.sqrt(noise.numel() / 2**16)
    assert (smallest * 2**32).frac().count_nonzero() > len(smallest) * 0.9
    assert noise.log().isfinite().all()


def test_noise_depends_on_neither_the_batch_nor_the_size_of_the_vocabulary():
    assert exponentials(SEEDS[:9], 300, CPU)[4, :200].equal(exponentials([SEEDS[4]], 200, CPU)[0])


def test_similar_distributions_mostly_pick_the_same_token():
    # 5% moves from the first token to the last, which would shift every step of an inverse CDF.
    before = torch.tensor([0.05] + [0.01] * 95 + [0.0])
    assert (sample(before) == sample(before.flip(0))).float().mean() > 0.89
