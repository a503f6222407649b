from typing import Self, final

from sparsemlp._core.runtime.thread_pool import ThreadPool

@final
class ChunkedReducer:
    def __new__(cls, pool: ThreadPool, interruptible: bool = True) -> Self: ...
