"""What must hold of masked rows, on any text."""

from collections import Counter

import numpy as np
import pytest

from lit_bert.tasks.pretrain.data import ROW_CLASSES


def check_masking(corpus, tokenizer, objective, max_length, epochs):
    """Returns the measured shares of targets and, among those, of [MASK] and unchanged tokens."""
    rows = ROW_CLASSES[objective.objective](corpus, tokenizer, max_length, objective)
    spans, join = [], rows._join
    rows._join = lambda each: spans.append(each) or join(each)
    unit_of, counts = np.cumsum(corpus.marks > 0), Counter()
    sizes, random = np.bincount(unit_of), np.random.default_rng(0)
    controls = sorted(tokenizer.control_ids - {tokenizer.special_ids.get("unk_token")})
    for index in list(range(len(rows))) * epochs:
        row = rows.draw(index, random)
        is_text, is_target = ~np.isin(row.unmasked, controls), np.zeros(len(row.ids), bool)
        is_target[row.target_positions] = True
        offsets = np.concatenate([np.arange(*span) for span in spans.pop()])
        assert len(row.ids) <= max_length
        assert np.array_equal(row.unmasked[is_text], corpus.tokens[offsets])
        assert np.array_equal(row.ids[~is_target], row.unmasked[~is_target])
        assert not is_target[~is_text].any()
        units, masked = np.unique(unit_of[offsets[is_target[is_text]]], return_counts=True)
        assert ((masked == sizes[units]) | (sizes[units] >= rows.room)).all()
        shown = row.ids[is_target]
        assert set(shown) & tokenizer.control_ids <= {tokenizer.mask_id, *row.targets}
        counts.update(text=is_text.sum(), targets=len(shown))
        counts.update(masked=(shown == tokenizer.mask_id).sum(), kept=(shown == row.targets).sum())
    shares = (
        counts["targets"] / counts["text"],
        *(counts[k] / counts["targets"] for k in ("masked", "kept")),
    )
    assert shares[0] == pytest.approx(0.15, abs=0.01)
    assert (*shares[1:], 1 - sum(shares[1:])) == pytest.approx((0.8, 0.1, 0.1), abs=0.02)
    return shares
