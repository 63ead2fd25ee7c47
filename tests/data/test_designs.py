import pytest

from affybench.data.designs import spike_in_design


@pytest.mark.parametrize(
    ("second", "twofold"),
    [
        ([2, 4, 8, 1], True),
        ([0.5, 4, 0, 1], True),
        # Unchanged spikes are no positives, so they do not count against it.
        ([2, 2, 4, 1], True),
        ([2, 4, 16, 0], False),
        ([2.01, 4.02, 8.04, 1], False),
    ],
)
def test_twofold_pair_requires_a_majority_of_doubled_spikes(second, twofold):
    design = spike_in_design(["a", "b"], list("wxyz"), [[1, 2, 4, 1], second])
    assert (len(design.twofold_pairs), len(design.comparisons)) == (twofold, twofold)


def test_experiments_split_comparisons_but_not_replicates():
    design = spike_in_design(list("abc"), ["x"], [[1], [1], [2]], experiments=list("mnq"))
    assert design.groups == ("m+n", "m+n", "q")
    assert design.pairs.tolist() == [[0, 2], [1, 2]]
    assert design.comparisons == (((0,), (2,)), ((1,), (2,)))
