import pytest
import torch

from rfusat.compute.chunks import chunk_size, padded_size


def test_a_chunk_does_not_depend_on_the_free_memory(monkeypatch):
    sizes = set()
    for free in 1 << 30, 80 << 30:
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda *_, free=free: (free, 80 << 30))
        sizes.add(chunk_size(2048, torch.device("cuda")))
    assert sizes == {8192}


@pytest.mark.parametrize(("coarse", "most"), [(False, 40), (True, 3)])
def test_batches_are_padded_to_a_few_sizes(coarse, most):
    sizes = [padded_size(count, 512, coarse) for count in range(1, 1025)]
    assert all(count <= size < 2 * count + 256 for count, size in enumerate(sizes, 1))
    assert len(set(sizes)) <= most
    assert all(padded_size(size, 512) == size for size in sizes)
