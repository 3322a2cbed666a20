from tvm import te

from schedules.kernel.estimate import estimate, number_at, typical_sizes

N, M = te.var("n", "int64"), te.var("m", "int64")


def test_a_formula_keeps_its_fraction():
    assert number_at(N.astype("float64") / 4.0, {"n": 2}) == 0.5


def test_a_size_that_is_unknown_or_not_positive_is_guessed():
    with typical_sizes({"n": 3}):
        assert [estimate([size], unknown=9) for size in (N * 2, N + M, N - 3)] == [6, 9, 9]
