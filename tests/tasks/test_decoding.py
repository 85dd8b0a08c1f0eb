import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cnn_mr.tasks import decoding


@given(st.integers(0, 1000))
def test_a_wide_beam_ranks_texts_as_the_enumeration_of_all_paths_does(seed):
    probabilities = np.random.default_rng(seed).dirichlet([2] * 3, 4)
    texts, logs = Counter(), np.log(probabilities)
    for path in itertools.product(range(3), repeat=4):
        texts[tuple(label for label, _ in itertools.groupby(path) if label != 2)] += probabilities[
            range(4), path
        ].prod()
    assert decoding.beam_search(logs, 100) == [text for text, _ in texts.most_common()]
    assert [decoding.probability(logs, text) for text in texts] == pytest.approx(list(texts.values()))


def test_a_beam_finds_the_text_that_the_likeliest_path_misses():
    logs = np.log([[0.4, 0.6], [0.4, 0.6]])
    assert (decoding.decode(logs, 1), decoding.decode(logs, 2)[0]) == ([()], (0,))


@pytest.mark.parametrize(
    ("a", "b", "edits"), [("kitten", "sitting", 3), ("", "abc", 3), ("abc", "", 3), ("abc", "bca", 2)]
)
def test_edit_distance(a, b, edits):
    assert decoding.edit_distance(a, b) == edits
