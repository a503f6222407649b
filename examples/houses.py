"""A synthetic table of house sales, with the text, dates and missing values of a real one.

Run as a script, this prints the table as a CSV file.
"""

import numpy as np
import pandas as pd

HEATING = {"gas": 0.0, "oil": -0.08, "heat pump": 0.1, "stove": -0.2}


def make_houses(n_rows=3000, seed=0):
    rng = np.random.default_rng(seed)
    district = (40 * rng.random(n_rows) ** 2).astype(int)
    area, age = rng.lognormal(4.7, 0.4, n_rows), rng.integers(0, 120, n_rows)
    garden = rng.lognormal(5, 1, n_rows) * (rng.random(n_rows) < 0.7)
    heating, day = rng.choice(list(HEATING), n_rows), rng.integers(0, 4 * 365, n_rows)
    location = np.random.default_rng(0).normal(0, 0.25, 40)[district]
    log_price = (
        8.3
        + 0.8 * np.log(area)
        + location
        + 0.04 * np.log1p(garden) * (1 - 2 * location)
        + 0.3 * ((age - 60) / 60) ** 2
        + pd.Series(heating).map(HEATING)
        + 0.05 * day / 365
        + 0.08 * rng.standard_normal(n_rows)
    )
    return pd.DataFrame(
        {
            "district": [f"District {k + 1}" for k in district],
            "area": area.round(1),
            "garden": garden.round(),
            "age": np.where(rng.random(n_rows) < 0.1, np.nan, age),
            "heating": np.where(rng.random(n_rows) < 0.05, None, heating),
            "sold": (np.datetime64("2021-01-01") + day).astype(str),
            "agent": rng.choice(list("ABCDEF"), n_rows),
            "price": np.exp(log_price).round(-2),
        }
    )


if __name__ == "__main__":
    print(make_houses().to_csv(index=False), end="")
