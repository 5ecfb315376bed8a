from concurrent.futures import ThreadPoolExecutor

import threadpoolctl
import torch

from bayeskit.kernels.tensors import limit_threads


def test_overlapping_fits_restore_thread_counts():
    def get_thread_counts():
        with ThreadPoolExecutor(1) as fresh:
            pools = threadpoolctl.ThreadpoolController().select(user_api="blas").info()
            return [
                fresh.submit(torch.get_num_threads).result(),
                *(p["num_threads"] for p in pools),
            ]

    def set_blas(limit):
        with ThreadPoolExecutor(1) as temporary:
            return temporary.submit(threadpoolctl.threadpool_limits, limit, "blas").result()

    original_torch, original_blas = torch.get_num_threads(), get_thread_counts()[1]
    torch.set_num_threads(2), set_blas(2)
    try:
        before, one, other = get_thread_counts(), limit_threads(10), limit_threads(10)
        with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
            first.submit(one.__enter__).result()
            second.submit(other.__enter__).result()
            assert get_thread_counts() != before
            first.submit(one.__exit__, None, None, None).result()
            second.submit(other.__exit__, None, None, None).result()
        assert get_thread_counts() == before
    finally:
        torch.set_num_threads(original_torch), set_blas(original_blas)
