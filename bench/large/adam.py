"""Time to the test error of minibatch Adam: python -m bench.large.adam PROBLEM...

Everything runs on one thread and float32 data, and only training is timed, in CPU seconds. Each
setting is a whole run of some epochs, with PyTorch's rate on a one-cycle schedule. sparsemlp runs
the default fit, and the same with `curves=False`.
"""

import sys
import time

import numpy as np
import torch
from sklearn.neural_network import MLPRegressor
from threadpoolctl import threadpool_limits

from bench.large.data import N_COLUMNS, PROBLEMS
from bench.reporting import print_header, print_row
from sparsemlp import SparseMLPRegressor

# Activation, units, batch size, peak rate and epochs.
TORCH_SETTINGS = [
    ("tanh", 32, 2048, 0.1, 1),
    ("tanh", 32, 2048, 0.03, 2),
    ("tanh", 16, 2048, 0.03, 4),
    ("tanh", 32, 1024, 0.01, 4),
    ("tanh", 32, 2048, 0.03, 8),
    ("tanh", 64, 2048, 0.02, 8),
    ("relu", 64, 2048, 0.03, 4),
    ("relu", 64, 2048, 0.01, 8),
]
SKLEARN_SETTINGS = [("tanh", 32, 2048, 0.003, 4)]
CURVE_SETTINGS = {"default": True, "curves=False": False}
REPEATS = 2


def fit_torch(X, y, activation, n_units, batch, rate, n_epochs):
    torch.manual_seed(0)
    activation_layer = torch.nn.Tanh() if activation == "tanh" else torch.nn.ReLU()
    net = torch.nn.Sequential(
        torch.nn.Linear(N_COLUMNS, n_units), activation_layer, torch.nn.Linear(n_units, 1)
    )
    X, y = torch.from_numpy(X), torch.from_numpy(y)[:, None]
    adam = torch.optim.Adam(net.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(adam, rate, n_epochs * -(-len(X) // batch))
    for _ in range(n_epochs):
        # The rows are in random order already, so shuffling whole batches is enough.
        for start in (batch * torch.randperm(-(-len(X) // batch))).tolist():
            adam.zero_grad()
            rows = slice(start, start + batch)
            torch.nn.functional.mse_loss(net(X[rows]), y[rows]).backward()
            adam.step()
            schedule.step()
    return lambda X: net(torch.from_numpy(X)).detach().numpy()[:, 0]


def fit_sklearn(X, y, activation, n_units, batch, rate, n_epochs):
    options = {"batch_size": batch, "learning_rate_init": rate, "shuffle": False, "alpha": 0}
    model = MLPRegressor(
        hidden_layer_sizes=n_units, activation=activation, random_state=0, **options
    )
    for _ in range(n_epochs):
        model.partial_fit(X, y)
    return model.predict


def fit_sparsemlp(X, y, curves):
    return SparseMLPRegressor(curves=curves, random_state=0).fit(X, y).predict


def compare_trainers(name):
    (X, y), (X_test, y_test) = (
        [part.astype(np.float32) for part in PROBLEMS[name](*size)]
        for size in ((10**6, 0), (500_000, 1))
    )

    def measure_trainer(fit, setting):
        start_time = time.process_time()
        predict = fit(X, y, *setting)
        return time.process_time() - start_time, float(np.mean((predict(X_test) - y_test) ** 2))

    trainers = [(fit_sparsemlp, (curves,)) for curves in CURVE_SETTINGS.values()]
    trainers += [(fit_torch, s) for s in TORCH_SETTINGS] + [
        (fit_sklearn, s) for s in SKLEARN_SETTINGS
    ]
    for fit, setting in trainers:
        fit(X[:5000], y[:5000], *setting)
    # Trainers alternate, so that a machine's load affects them all.
    results = np.min(
        [[measure_trainer(*trainer) for trainer in trainers] for _ in range(REPEATS)], axis=0
    )
    labels = [f"sparsemlp, {label}" for label in CURVE_SETTINGS]
    labels += [f"PyTorch {s}" for s in TORCH_SETTINGS] + [
        f"scikit-learn {s}" for s in SKLEARN_SETTINGS
    ]
    for label, (seconds, error) in zip(labels, results, strict=True):
        print_row(name, label, f"{seconds:.2f}", f"{error:.5f}", f"{seconds / results[0, 0]:.1f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    print_header("Problem", "Trainer", "Seconds", "Test MSE", "Time over our default's")
    with threadpool_limits(1):
        for problem in sys.argv[1:] or PROBLEMS:
            compare_trainers(problem)
