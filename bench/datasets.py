"""The benchmarks' data: files in a data directory, or else the same sets from OpenML.

The directory is SPARSEMLP_DATA, or else the one that `make bench-data` fills. It holds NAME.csv.gz
(one header row, the target last) or NAME.svmlight.gz.
"""

import os
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.datasets import fetch_openml, load_svmlight_file

DEFAULT_DATA_DIRECTORY = Path(__file__).with_name("data") / "numeric"


class Source(NamedTuple):
    task: str
    shape: tuple[int, int]
    openml: str | None = None
    version: int = 1
    drop: tuple[str, ...] = ()
    target: str = "default-target"
    one_hot: bool = False


SETS = {
    "housing": Source("regression", (506, 13), "boston"),
    "cpu_small": Source("regression", (8192, 12), "cpu_small"),
    "auto_mpg": Source("regression", (392, 7), "autoMpg"),
    "concrete": Source("regression", (1030, 8), "concrete_compressive_strength", 7),
    "kin8nm": Source("regression", (8192, 8), "kin8nm"),
    "california_housing": Source("regression", (20640, 8), "houses"),
    "power_plant": Source("regression", (9568, 4)),
    "riboflavin": Source("regression", (71, 4088)),
    "pima": Source("binary", (768, 8), "diabetes"),
    "australian": Source("binary", (690, 14), "Australian", 4),
    "wisconsin": Source("binary", (683, 9), "breast-w"),
    "heart": Source("binary", (270, 13), "heart-statlog"),
    "sonar": Source("binary", (208, 60), "sonar"),
    "ionosphere": Source("binary", (351, 34), "ionosphere"),
    "german": Source("binary", (1000, 24), "german.numer"),
    "adult": Source("binary", (45222, 104), "adult", 2, one_hot=True),
    "twonorm": Source("binary", (7400, 20), "twonorm"),
    "spambase": Source("binary", (4601, 57), "spambase"),
    "wdbc": Source("binary", (569, 30), "wdbc"),
    "magic": Source("binary", (19020, 10), "MagicTelescope"),
    "leukemia": Source("binary", (72, 7129), "leukemia"),
    "colon": Source("binary", (62, 2000), "colon-cancer"),
    "sms_spam": Source("binary", (5574, 50502)),
    "w8a": Source("binary", (49749, 300)),
    "iris": Source("multiclass", (150, 4), "iris"),
    "glass": Source("multiclass", (214, 9), "glass"),
    "wine": Source("multiclass", (178, 13), "wine"),
    "vowel": Source("multiclass", (990, 10), "vowel", 2, ("Speaker_Number", "Sex")),
    "vehicle": Source("multiclass", (846, 18), "vehicle"),
    "led": Source("multiclass", (500, 7), "LED-display-domain-7digit"),
    "satellite": Source("multiclass", (6435, 36), "satimage"),
    "waveform21": Source("multiclass", (5000, 21)),
    "waveform40": Source("multiclass", (5000, 40), "waveform-5000"),
    "dna": Source("multiclass", (3186, 180), "dna"),
    "shuttle": Source("multiclass", (58000, 9), "shuttle"),
    "khan": Source("multiclass", (83, 2308), "SRBCT"),
    "news20_w1000": Source("multiclass", (18745, 1000)),
    "x_image": Source("image", (1024, 2)),
}


class Unavailable(LookupError):
    """The set is neither in the data directory nor on OpenML in the expected form."""


def get_data_directory() -> Path:
    return Path(os.environ.get("SPARSEMLP_DATA", DEFAULT_DATA_DIRECTORY))


def is_on_disk(name: str) -> bool:
    return any(get_data_directory().glob(f"{name}.*.gz"))


@cache
def load_dataset(name: str) -> tuple[Any, np.ndarray]:
    """X in float64 (CSR for the sparse sets) and y, with classes numbered from 0."""
    source = SETS[name]
    X, y = _read_file(get_data_directory(), name) if is_on_disk(name) else _fetch_from_openml(name)
    if X.shape != source.shape:
        raise Unavailable(f"{name} has shape {X.shape}, expected {source.shape}.")
    if source.task == "regression":
        return X, y.astype(float)
    return X, np.unique(y, return_inverse=True)[1]


def _read_file(directory: Path, name: str) -> tuple[Any, np.ndarray]:
    svmlight = directory / f"{name}.svmlight.gz"
    if svmlight.exists():
        return load_svmlight_file(svmlight, n_features=SETS[name].shape[1], zero_based=False)
    table = pd.read_csv(directory / f"{name}.csv.gz").to_numpy(float)
    return np.ascontiguousarray(table[:, :-1]), table[:, -1]


def _fetch_from_openml(name: str) -> tuple[Any, np.ndarray]:
    source = SETS[name]
    if source.openml is None:
        raise Unavailable(f"No OpenML copy of {name} is known; set SPARSEMLP_DATA.")
    X, y = fetch_openml(
        source.openml, version=source.version, target_column=source.target, return_X_y=True
    )
    if not isinstance(X, pd.DataFrame):
        return X.toarray(), y
    complete = X.notna().all(axis=1)
    X = X[complete].drop(columns=list(source.drop))
    if source.one_hot:
        X = pd.get_dummies(X).loc[:, lambda table: table.any()]
    return np.ascontiguousarray(X.astype(float)), y[complete].to_numpy()
