"""Denoising `x_image`: GridCRF compared with a per-pixel logistic model.

python -m bench.crf
"""

from sklearn.linear_model import LogisticRegression

from bench.solver_problems import make_noisy_images
from sparsemlp import GridCRF

if __name__ == "__main__":
    (X, y), (X_test, y_test) = make_noisy_images(0), make_noisy_images(1, n_images=100)
    pixels = LogisticRegression().fit(X.reshape(-1, 1), y.ravel())
    print(f"Per pixel: {1 - pixels.score(X_test.reshape(-1, 1), y_test.ravel()):.1%} error rate")
    print(f"GridCRF: {1 - GridCRF().fit(X, y).score(X_test, y_test):.1%} error rate")
