"""A small table with every kind of column, and a target that depends on each but the last."""

import numpy as np
import pandas as pd


def make_raw_table(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    zones, days = rng.integers(4, size=n_rows), rng.integers(0, 900, n_rows)
    area, clock = rng.lognormal(4, 0.3, n_rows), rng.uniform(0, 100, n_rows)
    codes = rng.integers(30, size=n_rows)
    table = pd.DataFrame(
        {
            "area": np.where(rng.random(n_rows) < 0.1, np.nan, area),
            "zone": np.array(["$a_$", "North End", "Zürich", None], object)[zones],
            "sold": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D"),
            "unix": 1.7e9 + clock,
            "street": [f"s{code}" for code in codes],
            "noise": rng.normal(size=n_rows),
        }
    )
    target = area / 10 + zones + np.sin(days / 58.1) + days / 900 + np.square(clock / 50)
    return table, target + np.cos(codes) + 0.3 * rng.normal(size=n_rows)


TABLE, TARGET = make_raw_table(600)
CLASSES = np.array(["low", "middle", "high"])[np.digitize(TARGET, [8, 10])]
LABELS = np.c_[TARGET > 8, TABLE.noise > 0, TARGET > 10].astype(int)
SURVIVAL = np.c_[TABLE.noise < 1, np.exp(-TARGET / 4 + TABLE.noise / 4)]
# With missing values where training had none, unseen levels and values far out of range.
UNSEEN_VALUES = make_raw_table(40, 1)[0]
UNSEEN_VALUES.loc[::5, "zone"], UNSEEN_VALUES.loc[1::7, "street"] = "Atlantis", None
UNSEEN_VALUES.loc[2::9, "unix"], UNSEEN_VALUES.loc[3::9, "sold"] = np.nan, pd.NaT
UNSEEN_VALUES.loc[4, "area"], UNSEEN_VALUES.loc[6, "area"] = 1e4, -50
