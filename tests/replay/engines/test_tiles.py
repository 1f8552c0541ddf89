import numpy as np
import pytest

from goldgate.replay.engines.transformers.attention import BLOCK_TOKENS, MASK_SPREAD, plan


@pytest.mark.parametrize("fetch_cost", [0, 8, 48])
def test_each_token_sees_each_block_of_its_row_once_and_no_other(fetch_cost):
    dice = np.random.default_rng(fetch_cost)
    for _ in range(40):
        # Rows may part and meet again, and need not be sorted.
        table = np.arange(12) * 3 + dice.choice(3, (dice.integers(1, 20), 12), p=[0.8, 0.1, 0.1])
        ends = dice.integers(1, 12 * BLOCK_TOKENS, len(table))
        spans = [np.arange(max(0, end - dice.choice([1, 1, 40])), end) for end in ends]
        rows = np.repeat(np.arange(len(table)), list(map(len, spans)))
        positions, planned, masked = np.concatenate(spans), set(), 0
        for call in plan(table, rows, positions, fetch_cost, 30):
            assert call.blocks.size <= 30 or len(call.blocks) == 1
            masked += call.is_own.size
            for (tile, place), token in np.ndenumerate(call.tokens):
                reach = positions[token] // BLOCK_TOKENS + 1
                is_seen = call.is_own[tile, place] & (call.columns[tile] < reach)
                assert sorted(call.blocks[tile, is_seen]) == list(table[rows[token], :reach])
                planned.add(token)
        assert planned == set(range(len(rows)))
        assert masked <= MASK_SPREAD * len(rows) * 12
