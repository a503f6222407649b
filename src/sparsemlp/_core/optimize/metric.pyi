from typing_extensions import disjoint_base

@disjoint_base
class Metric:
    size: int
    def __init__(self, size: int) -> None: ...
