"""A list of ONNX nodes that is written like a formula."""

from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np
from onnx import ModelProto, helper, numpy_helper

# The first version with string operators. ONNX Runtime reads it from version 1.18.
OPSETS = {"": 20, "ai.onnx.ml": 4}
IR_VERSION = 9


class Value(str):
    """The name of a tensor in the graph."""


class Graph:
    def __init__(self, input_names: Sequence[str]) -> None:
        """`input_names` are reserved, so no other tensor gets one of them."""
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.inputs: list[Any] = []
        self.outputs: list[Any] = []
        self._reserved_names = set(input_names)
        self._counter = count()

    def reserve_name(self, name: str) -> Value:
        while name in self._reserved_names or not name:
            name += "_"
        self._reserved_names.add(name)
        return Value(name)

    def add_input(self, name: str, dtype: Any, shape: Sequence[int], description: str) -> Value:
        """Declare an input. `shape` excludes the row axis."""
        self.inputs.append(_make_value_info(name, dtype, shape, description))
        return Value(name)

    def add_output(self, name: str, value: Value, dtype: Any, shape: Sequence[int]) -> None:
        name = self.reserve_name(name)
        self.nodes.append(helper.make_node("Identity", [value], [name]))
        self.outputs.append(_make_value_info(name, dtype, shape, ""))

    def add_constant(self, values: Any) -> Value:
        """Python's numbers become float64 or int64."""
        name = self.reserve_name(f"constant{next(self._counter)}")
        self.constants.append(make_tensor(values, name))
        return name

    def __call__(self, operator: str, *inputs: Any, n_results: int = 1, **attributes: Any) -> Value:
        """Add a node and return its first result. Inputs other than a `Value` become constants."""
        names = [
            value if isinstance(value, Value) else self.add_constant(value) for value in inputs
        ]
        results = [self.reserve_name(f"{operator}{next(self._counter)}") for _ in range(n_results)]
        self.nodes.append(helper.make_node(operator, names, results, **attributes))
        return results[0]

    def cast(self, value: Value, dtype: Any) -> Value:
        return self("Cast", value, to=_get_element_type(dtype))

    def select_columns(self, matrix: Value, indices: Any) -> Value:
        return self("Gather", matrix, np.asarray(indices, np.int64), axis=1)

    def concatenate_columns(self, matrices: Sequence[Value]) -> Value:
        return matrices[0] if len(matrices) == 1 else self("Concat", *matrices, axis=1)

    def build_model(self, name: str, version: str) -> ModelProto:
        return helper.make_model(
            helper.make_graph(self.nodes, name, self.inputs, self.outputs, self.constants),
            opset_imports=[helper.make_opsetid(*opset) for opset in OPSETS.items()],
            ir_version=IR_VERSION,
            producer_name="sparsemlp",
            producer_version=version,
        )


def make_tensor(values: Any, name: str | None = None) -> Any:
    array = np.asarray(values)
    return numpy_helper.from_array(array.astype(object) if array.dtype.kind == "U" else array, name)


def _get_element_type(dtype: Any) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def _make_value_info(name: str, dtype: Any, shape: Sequence[int], description: str) -> Any:
    return helper.make_tensor_value_info(
        name, _get_element_type(dtype), ["rows", *shape], description
    )
