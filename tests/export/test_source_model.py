import numpy as np
import pytest

import sparsemlp as sm
from tests.helpers.saved_examples import MIXED_TABLE, MIXED_Y, get_fitted_example

pytest.importorskip("onnx")
pytest.importorskip("sqlglot")
for_each_export = pytest.mark.parametrize(
    "export",
    [
        lambda model: sm.to_onnx(model).SerializeToString().decode(errors="ignore").lower(),
        lambda model: sm.to_sql(model, "parcels", dialect="sqlite", explain=True).lower(),
    ],
    ids=["onnx", "sql"],
)


@for_each_export
@pytest.mark.parametrize("name", ["L1Regressor-mixed", "SparseMLPRegressor-mixed"])
def test_free_text_in_use_raises_value_error_with_its_column(export, name):
    with pytest.raises(ValueError, match="free text in column 'notes'"):
        export(get_fitted_example(name))


@for_each_export
def test_export_holds_no_value_of_an_unused_column(export):
    penalty_weights = {"notes": np.inf, "zone": np.inf}
    model = sm.L1Regressor(0.01, penalty_weights=penalty_weights, text_features=["notes"])
    exported = export(model.fit(MIXED_TABLE, MIXED_Y))
    assert "medium" in exported
    assert "north" not in exported and "driver" not in exported
