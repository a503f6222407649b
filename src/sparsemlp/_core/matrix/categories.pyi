from typing import final

from sparsemlp._core.matrix.columns import Columns
from sparsemlp._data.coded_matrix import CodedMatrix

@final
class CodedColumns(Columns):
    def __init__(
        self, X: CodedMatrix, numeric_columns: Columns | None, has_intercept: bool
    ) -> None: ...
