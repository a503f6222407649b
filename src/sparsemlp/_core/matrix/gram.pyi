from typing import Self

from typing_extensions import disjoint_base

from sparsemlp._core.runtime.thread_pool import ThreadPool

@disjoint_base
class Gram:
    def __new__(cls, pool: ThreadPool) -> Self: ...
