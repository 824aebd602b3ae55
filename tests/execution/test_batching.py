import pytest
from hypothesis import given
from hypothesis import strategies as st

from lexwalk.execution.jobs import Part, split_into_batches
from lexwalk.execution.memory import MB, get_max_concurrency


def split_indices(sizes, thread_count, loader):
    parts = list(enumerate(Part(print, size, loader) for size in sizes))
    return [
        [index for index, _ in batch] for batch in split_into_batches(parts, lambda: thread_count)
    ]


@pytest.mark.slow
@given(st.lists(st.integers(0, 99), max_size=300), st.integers(0, 9), st.sampled_from([None, list]))
def test_every_part_is_in_one_batch_and_in_order(sizes, thread_count, loader):
    batches = split_indices(sizes, thread_count, loader)
    assert [index for batch in batches for index in batch] == list(range(len(sizes)))


def test_batches_with_a_shared_input_are_balanced():
    assert list(map(len, split_indices([1] * 75, 2, list))) == [38, 37]
    assert list(map(len, split_indices([1] * 200, 2, list))) == [50] * 4


def test_common_bytes_are_counted_once():
    budget = 4000 * MB
    assert get_max_concurrency(budget, 4, 2000 * MB) == 1
    assert get_max_concurrency(budget, 4, 2000 * MB, common_bytes=1600 * MB) == 4
    assert get_max_concurrency(budget, 4, 4000 * MB, common_bytes=3900 * MB) == 0
