"""`to_onnx`."""

from importlib.util import find_spec
from typing import Any

from sklearn.base import is_classifier

from sparsemlp._export.source_model import build_export_predictor
from sparsemlp._version import __version__


def to_onnx(model: Any) -> Any:
    """A fitted estimator as an ONNX model, with its encoder, its link and its labels.

    It computes in float64. This needs the `onnx` package, which the `onnx` extra installs.

    A model of an array of numbers has one input, "X". A model of a table has an input of shape
    (n_samples, 1) for each column, under that column's name: strings for a category of text, with
    "" for a missing value, and otherwise float64, with NaN for a missing value. Dates are seconds
    since 1970, and durations seconds. A model that was fitted with an offset also has the input
    "offset", with a column per output.

    A regressor's output is "prediction". A classifier's are "label" and "probabilities", or
    "label" and "scores" if its loss has no probabilities.

    Parameters
    ----------
    model : estimator
        Any network, ensemble or linear model that uses no free text.

    Returns
    -------
    onnx.ModelProto
        Write it to a file with `onnx.save`.
    """
    predictor = build_export_predictor(model, "to_onnx")
    if find_spec("onnx") is None:
        raise ImportError("to_onnx needs the onnx package: pip install 'sparsemlp[onnx]'")
    from sparsemlp._export.onnx import columns, layers, outputs
    from sparsemlp._export.onnx.graph import Graph

    graph = Graph(columns.input_names(predictor.encoder.schema))
    scores = layers.build_scores(graph, predictor, columns.encode(graph, predictor.encoder))
    n_outputs = predictor.n_outputs
    if model.uses_offset_:
        description = "Added to the output before the link."
        offset = graph.add_input(graph.reserve_name("offset"), float, [n_outputs], description)
        scores = graph("Add", scores, offset)

    if is_classifier(model):
        outputs.add_classification_outputs(graph, model, scores, n_outputs)
    else:
        outputs.add_regression_outputs(graph, model, scores, n_outputs)
    return graph.build_model(type(model).__name__, __version__)
