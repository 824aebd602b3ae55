import numpy as np
import pytest
from scipy import sparse, stats

from lexwalk.execution.layout import Layout
from lexwalk.kernels.adagrad import get_adagrad_width, update_glove, update_squared_norm
from lexwalk.kernels.als import MAX_ROW_NORM, solve_rows
from lexwalk.kernels.blocks import PAIR, select_round_records, shuffle_tiles
from lexwalk.kernels.descent import update_mini_batches, update_pairs, update_repeated_pairs
from lexwalk.kernels.lexvec_pairs import REPEATED_PAIR, select_single_pairs
from lexwalk.kernels.random import build_alias_table, derive_stream, draw_bits, draw_index
from lexwalk.kernels.rows import get_row_width
from lexwalk.kernels.skipgram import LOGISTIC, NEGATIVE_REUSE, update_skipgram
from lexwalk.kernels.sparse import multiply_dense
from lexwalk.methods.sgd.grid import Grid
from tests.oracles import descent, lexvec


def create_inputs(dim, dtype, get_width=get_row_width):
    rng = np.random.default_rng(dim)
    factors = [np.zeros((row_count, get_width(dim)), np.float32) for row_count in (7, 11)]
    for factor in factors:
        factor[:, :dim] = rng.normal(size=(len(factor), dim)) / np.sqrt(dim)
    pairs = np.zeros(300, dtype)
    pairs["row"], pairs["column"] = rng.integers(7, size=300), rng.integers(11, size=300)
    pairs["target"] = rng.random(300) * 2
    return factors, [factor.astype(np.float64) for factor in factors], pairs


@pytest.mark.parametrize("dim", [1, 16, 50, 300])
def test_update_matches_eq_2(dim):
    factors, references, pairs = create_inputs(dim, PAIR)
    loss, unstable_count = update_pairs(*factors, pairs, 0.025, 0.0)
    assert loss == pytest.approx(lexvec.run_sgd(*references, pairs.tolist(), 0.025), rel=1e-5)
    assert unstable_count == 0
    np.testing.assert_allclose(np.vstack(factors), np.vstack(references), atol=1e-5)


@pytest.mark.parametrize("dim", [3, 50])
def test_multiple_iteration_equals_tot_consecutive_steps(dim):
    factors, references, pairs = create_inputs(dim, REPEATED_PAIR)
    pairs["tot"] = np.arange(300) % 9 + 1
    pairs["tot"][5] = 3000
    steps = [line[:3] for line in pairs.tolist() for _ in range(line[3])]
    loss, _ = update_repeated_pairs(*factors, pairs, 0.025, 0.0)
    assert loss == pytest.approx(lexvec.run_sgd(*references, steps, 0.025), rel=1e-4)
    np.testing.assert_allclose(np.vstack(factors), np.vstack(references), atol=1e-4)


def test_weight_decay_shrinks_both_rows_after_the_step():
    factors, references, pairs = create_inputs(8, PAIR)
    update_pairs(*factors, pairs[:1], 0.1, 0.5)
    lexvec.run_sgd(*references, pairs[:1].tolist(), 0.1)
    for actual, expected, row in zip(factors, references, pairs[0].tolist(), strict=False):
        np.testing.assert_allclose(actual[row], 0.95 * expected[row], atol=1e-6)


def test_mini_batch_equals_oracle():
    factors, references, pairs = create_inputs(20, PAIR)
    loss, _ = update_mini_batches(*factors, pairs, 0.02, 0.0, 9)
    assert loss == pytest.approx(
        descent.update_mini_batches(*references, pairs.tolist(), 0.02, 9), rel=1e-5
    )
    np.testing.assert_allclose(np.vstack(factors), np.vstack(references), atol=1e-5)


@pytest.mark.parametrize("dim", [2, 16, 50])
def test_glove_equals_eq_3_under_adagrad(dim):
    factors, references, pairs = create_inputs(dim, PAIR, get_adagrad_width)
    columns = [*range(dim), 2 * get_row_width(dim)]
    references = [factor[:, columns] for factor in references]
    cells = [(i, j, np.exp(target)) for i, j, target in pairs.tolist()]
    loss, _ = update_glove(*factors, pairs, 0.1, np.log(4))
    assert loss == pytest.approx(descent.update_glove(*references, cells, 0.1, 4), rel=1e-5)
    np.testing.assert_allclose(np.vstack(factors)[:, columns], np.vstack(references), atol=1e-5)


def test_squared_norm_equals_eq_8_under_adagrad():
    factors, references, pairs = create_inputs(20, PAIR, get_adagrad_width)
    references = [factor[:, :20] for factor in references]
    cells = [(i, j, np.exp(target)) for i, j, target in pairs.tolist()]
    loss, *_ = update_squared_norm(*factors, pairs, 0.05, np.log(4), -0.5)
    assert loss == pytest.approx(
        descent.update_squared_norm(*references, cells, 0.05, 4, -0.5), rel=1e-5
    )
    np.testing.assert_allclose(np.vstack(factors)[:, :20], np.vstack(references), atol=1e-5)


@pytest.mark.parametrize(("dim", "negative_count"), [(20, 5), (3, 1)])
def test_skipgram_equals_oracle(dim, negative_count):
    factors, references, pairs = create_inputs(dim, PAIR)
    alias_table = build_alias_table(np.arange(11.0))
    examples = []
    for index, (word, context, weight) in enumerate(pairs.tolist()):
        base_counter = index // NEGATIVE_REUSE * NEGATIVE_REUSE * (negative_count + 1)
        negatives = [
            draw_index(alias_table, np.uint64(draw_bits(7, base_counter + n)))
            for n in range(1, negative_count + 1)
        ]
        examples.append((word, context, negatives, weight))
    loss, _ = update_skipgram(
        *factors, pairs, 0.025, alias_table, 7, (0,) * (negative_count + 1), LOGISTIC
    )
    assert loss == pytest.approx(descent.update_skipgram(*references, examples, 0.025), rel=1e-3)
    np.testing.assert_allclose(np.vstack(factors), np.vstack(references), atol=2e-3)


@pytest.mark.parametrize(("tot", "round_count"), [(6, 2), (6, 4), (64, 8), (200, 16)])
def test_copies_per_round_are_multinomial(tot, round_count):
    line_count = 20_000
    lines = np.array([(column, tot, 1) for column in range(line_count)], np.uint16)
    block = np.array([0, line_count]), lines, np.ones(1), np.ones(line_count)
    pairs_by_round = [
        select_single_pairs(*block, (round_index, round_count, derive_stream(tot)))
        for round_index in range(round_count)
    ]
    counts = [np.bincount(pairs["column"], minlength=line_count) for pairs in pairs_by_round]
    assert (np.sum(counts, axis=0) == tot).all()
    distribution = stats.binom(tot, 1 / round_count)
    edges = np.unique([-1, *distribution.ppf([0.1, 0.3, 0.5, 0.7, 0.9]), tot])
    for round_counts in counts:
        histogram, _ = np.histogram(round_counts, edges + 0.5)
        assert (
            stats.chisquare(histogram, np.diff(distribution.cdf(edges)) * line_count).pvalue > 1e-3
        )
    correlations = np.corrcoef(counts)[np.triu_indices(round_count, 1)]
    np.testing.assert_allclose(correlations, -1 / (round_count - 1), atol=0.03)


def test_each_record_is_assigned_to_one_random_round():
    lines = np.array([(row, 0, 0) for row in range(20_000)], PAIR)
    assignments = np.zeros((4, len(lines)), int)
    for round_index in range(4):
        records = select_round_records(lines.copy(), (round_index, 4, derive_stream(0)))
        assignments[round_index, records["row"]] = 1
    assert (assignments.sum(axis=0) == 1).all()
    adjacent_rounds = assignments.argmax(axis=0).reshape(-1, 2) @ [4, 1]
    assert stats.chisquare(np.bincount(adjacent_rounds)).pvalue > 1e-3


def test_permutations_within_a_tile_are_uniform():
    pairs = np.array([(row, 0, 0) for row in range(4)] + [(9, 1, 0)], PAIR)
    orders = [shuffle_tiles(pairs.copy(), 3, derive_stream(n))["row"].tolist() for n in range(4800)]
    permutations, frequencies = np.unique(orders, axis=0, return_counts=True)
    assert len(permutations) == 24
    assert stats.chisquare(frequencies).pvalue > 1e-3


@pytest.mark.parametrize(
    ("word_count", "position_count", "pair_count"),
    [(2, 1, 4), (2 * 10**6, 4, 10**5), (900, 4, 10**12)],
)
def test_blocks_fit_16_bits_and_rounds_fit_memory(word_count, position_count, pair_count):
    grid = Grid.plan(word_count, position_count, pair_count, Layout())
    assert grid.get_height(0) * position_count <= 2**16
    assert pair_count / grid.shard_count**2 / grid.round_count < 3 * Layout().block_pairs


@pytest.mark.parametrize("width", [64, 1024])
def test_als_does_not_overflow_at_max_row_norm(width):
    """The initial x is parallel to a fixed row, so their product is the largest that can occur."""
    rng = np.random.default_rng(width)
    fixed_rows = rng.normal(size=(11, width))
    norms = np.linalg.norm(fixed_rows, axis=1, keepdims=True)
    fixed_rows = np.rint(MAX_ROW_NORM * fixed_rows / norms).astype(np.int16)
    scales = np.float32([[MAX_ROW_NORM**2], [MAX_ROW_NORM]])
    weights, targets = rng.random((2, 11), np.float32) / scales
    cells, ones = (np.arange(11, dtype=np.int32), weights, targets), np.ones(1, np.float32)
    x, spectrum = fixed_rows[:1] / np.float32(MAX_ROW_NORM), np.ones(width, np.float32)
    (objective,) = solve_rows(np.array([0, 11]), cells, fixed_rows, spectrum, (ones,) * 3, 12, x)
    fixed_float64 = fixed_rows.astype(np.float64)
    solution = np.linalg.solve(
        (fixed_float64.T * weights) @ fixed_float64 + 2 * np.eye(width), targets @ fixed_float64
    )
    np.testing.assert_allclose(x[0], solution, atol=1e-4)
    assert objective == pytest.approx(-targets @ fixed_float64 @ solution / 2, rel=1e-3)


def test_empty_block_has_zero_loss():
    factors, _, pairs = create_inputs(20, PAIR)
    empty_pairs, alias_table = pairs[:0], build_alias_table(np.ones(11))
    assert update_pairs(*factors, empty_pairs, 0.1, 0.0) == (0, 0)
    assert update_skipgram(*factors, empty_pairs, 0.1, alias_table, 7, (0, 0), LOGISTIC) == (0, 0)
    adagrad_factors, _, _ = create_inputs(20, PAIR, get_adagrad_width)
    assert update_glove(*adagrad_factors, empty_pairs, 0.1, 1.0) == (0, 0)


def test_panelled_product_equals_single_row_product():
    rng = np.random.default_rng(0)
    density, dense = np.array([[0.5], [0], [0.001], [1]]), rng.random((5000, 128), np.float32)
    matrix = sparse.csr_array((rng.random((4, 5000)) < density) * rng.random(5000, np.float32))
    product = multiply_dense(matrix.indptr, matrix.indices, matrix.data, dense)
    np.testing.assert_allclose(product, matrix @ dense.astype(np.float64), rtol=1e-4)
    short_row = matrix[2:3]
    short_product = multiply_dense(short_row.indptr, short_row.indices, short_row.data, dense)
    assert (short_product == product[2]).all()
