"""Baselines that run in a process of their own, and take their own times there."""

import pickle
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from scipy import sparse

ADELIE = (
    Path(__file__).parents[2] / ".venv-adelie/bin/python",
    Path(__file__).with_name("adelie_server.py"),
)
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
_servers = {}


def get_server(*command):
    if command not in _servers:
        _servers[command] = subprocess.Popen(command, **PIPES)
        if command == ADELIE:
            _servers[command].stdout.readline()
    return _servers[command]


def stop_servers():
    """After a fit timed out, which one of them may still be working on."""
    while _servers:
        _servers.popitem()[1].kill()


def request_fit(process, directory, *arguments):
    """The seconds, the weights and the intercepts of a fit."""
    print(directory, *arguments, sep="\t", file=process.stdin, flush=True)
    seconds = float(process.stdout.readline())
    return seconds, *(np.fromfile(Path(directory, name)) for name in ("coefs", "intercepts"))


def make_adelie_run(X, function, family, family_options, options, n_outputs=1, n_skipped=0):
    """`run(tol)` for a model with `n_outputs` outputs, less the first points of its path."""
    temporary_directory, process, n_columns = (
        tempfile.TemporaryDirectory(),
        get_server(*ADELIE),
        X.shape[1],
    )
    X = ((X.data, X.indices, X.indptr), X.shape) if sparse.issparse(X) else X
    request = X, function, family, family_options, options
    Path(temporary_directory.name, "job").write_bytes(pickle.dumps(request, protocol=4))

    def run(tol):
        seconds, coefs, intercepts = request_fit(process, temporary_directory.name, tol)
        coefs = coefs.reshape(-1, n_columns, n_outputs).swapaxes(1, 2)
        return seconds, coefs[n_skipped:], intercepts[n_skipped * n_outputs :]

    return run
