from enum import IntEnum

INSTRUCTION_SETS: tuple[str, ...]

class Activation(IntEnum):
    IDENTITY = 0
    TANH = 1
    SIGMOID = 2
    RELU = 3
    SQUAREPLUS = 4

class LossKind(IntEnum):
    SQUARED = 0
    HUBER = 1
    POISSON = 2
    LOGISTIC = 3
    SOFTMAX = 4
    PROBIT = 5
    SQUARED_HINGE = 6
    GAMMA = 7
    TWEEDIE = 8
    QUANTILE = 9

def get_instruction_set() -> str: ...
def select_instruction_set(name: str) -> None: ...
