"""Draws the manual's figures of networks: python -m bench.networks.figures docs/images"""

import contextlib
import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_diabetes

from sparsemlp import SparseMLPRegressor, SparseMLPRegressorCV, mlp_path, plot
from tests.helpers.doc_examples import extract_script


def run_page(name: str) -> dict:
    """The variables that the examples of a page of the manual leave."""
    namespace: dict = {}
    with tempfile.TemporaryDirectory() as working_directory, contextlib.chdir(working_directory):
        exec(extract_script(Path(__file__).parents[2] / "docs" / name), namespace)
    return namespace


def main(output_directory: Path) -> None:
    X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    noise = np.random.default_rng(0).normal(size=(50, len(X)))
    noisy = X.assign(**{f"noise_{j}": column for j, column in enumerate(noise)})
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
    plot.network(SparseMLPRegressor(input_alpha="auto", random_state=0).fit(noisy, y), ax=left)
    plot.path(mlp_path(X, y, random_state=0), ax=right)
    figure.savefig(output_directory / "network.png", dpi=100)
    figure, ax = plt.subplots(figsize=(5.5, 3.4), layout="constrained")
    plot.cv_curve(SparseMLPRegressorCV(random_state=0).fit(X, y), ax=ax)
    figure.savefig(output_directory / "cv-curve.png", dpi=100)
    walkthrough, credit = run_page("walkthrough.md"), run_page("credit.md")
    walkthrough["panels"][0].figure.savefig(output_directory / "effects.png", dpi=90)
    credit["panels"][0].figure.savefig(output_directory / "credit-effects.png", dpi=90)
    credit["ax"].figure.savefig(output_directory / "credit-explanation.png", dpi=90)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
