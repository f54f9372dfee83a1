import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from minos_bridge.providers.local import cores
from minos_bridge.providers.local.model import EntailmentModel


def blas_threads():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


def test_blas_is_held_to_one_thread_and_let_go_even_after_an_error():
    before, during = blas_threads(), set()

    def work(piece):
        during.update(blas_threads())
        if piece == 5:
            raise MemoryError

    with pytest.raises(MemoryError), cores.take_from_blas():
        cores.share(work, range(8), 3)
    assert during <= {1}
    assert blas_threads() == before


@pytest.mark.slow
def test_the_number_of_threads_follows_blas_and_changes_no_result(tiny):
    network, logits = EntailmentModel(tiny()).network, []
    for limit in (1, 5, 9):
        with threadpool_limits(limit, "blas"):
            with cores.take_from_blas() as threads:
                assert threads == (min(limit, cores.MAX_THREADS) if blas_threads() else 1)
            logits.append(network.logits([list(range(5, length)) for length in (6, 40, 300)]))
    np.testing.assert_allclose(logits[1:], logits[:1] * 2, atol=1e-5)
