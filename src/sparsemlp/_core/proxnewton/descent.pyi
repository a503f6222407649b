from typing_extensions import disjoint_base

from sparsemlp._core.proxnewton.blocks import Blocks

@disjoint_base
class BlockDescent:
    def __init__(self, blocks: Blocks) -> None: ...
