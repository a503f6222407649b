"""Numbers and dates that arrive as text are parsed, rejected or read as levels."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from sparsemlp import L1Regressor
from sparsemlp._data.dataset import read_dataset


def encode_texts(texts, **parameters):
    frame = pd.DataFrame({"c": [*texts, *texts]})
    model = L1Regressor(**parameters)
    options = model._make_read_options(vars(model))
    encoder = read_dataset(frame, np.zeros(len(frame)), None, None, options).encode().encoder
    return encoder.get_feature_names_out().tolist(), encoder.transform(frame)


def swap_separators(text):
    return text.translate(str.maketrans(".,", ",."))


NUMBER_FORMATTERS = [
    "{:.2f}".format,
    "{:,.2f}".format,
    "{:.8e}".format,
    " {:+.2f} %".format,
    "${:,.2f}".format,
    "{:.2f} kg".format,
    lambda x: swap_separators(f"{x:.2f}"),
    lambda x: swap_separators(f"{x:,.2f} €"),
    lambda x: swap_separators(f"{x:,.2f}").replace(".", "\u202f").replace("-", "−"),
    lambda x: f"{x:,.2f}".replace(",", "'"),
    lambda x: f"({-x:,.2f})" if x < 0 else f"{x:,.2f}",
]


@pytest.mark.parametrize("format_number", NUMBER_FORMATTERS)
@given(
    st.lists(st.integers(-(10**8), 10**8), min_size=2, max_size=9),
    st.sampled_from(["?", " ", "N/A", "#DIV/0!"]),
)
def test_formatted_numbers_are_parsed(format_number, cents, missing_token):
    names, inputs = encode_texts([missing_token, *(format_number(c / 100) for c in cents)])
    assert names == ["c", "c=<missing>"]
    assert_allclose(inputs[1 : 1 + len(cents)], [[c / 100, 0] for c in cents])


@pytest.mark.parametrize(
    "layout",
    [
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%d.%m.%y",
        "%d-%b-%Y",
        "%B %d, %Y",
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y-%m-%d %H:%M:%S%z",
        "%m/%d/%Y %I:%M %p",
        "%d-%b-%y",
        "%d/%m/%Y %H:%M",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%A, %B %d, %Y",
        "%d%b%Y:%H:%M:%S",
        "%d/%b/%Y:%H:%M:%S %z",
        "%a %b %d %H:%M:%S %Y",
        "%a %b %d %H:%M:%S %z %Y",
        "%Y-%m-%d %H:%M:%S.%f UTC",
    ],
)
def test_formatted_dates_are_parsed(layout):
    step = timedelta(days=11, hours=5 * ("%M" in layout))
    moments = [datetime(1999, 1, 3, tzinfo=UTC) + k * step for k in range(40)]
    names, inputs = encode_texts([moment.strftime(layout) for moment in moments])
    assert names == ["c"]
    assert inputs[:40, 0].tolist() == [moment.timestamp() for moment in moments]


FRACTIONS = [f"{k / 8}" for k in range(30)]


@pytest.mark.parametrize(
    ("texts", "message", "remedy"),
    [
        (["1,234", "950", "12,500"], "'1,234', which can be read in two ways", "thousands"),
        (["01/02/2024", "03/04/2024"], "'01/02/2024', which can be read in two", "to_datetime"),
        ([*FRACTIONS, "1,5"], "'1,5', among values that are numbers", "decimal"),
        ([*FRACTIONS, "about 1.5"], "'about 1.5'", "na_values"),
        ([*map(str, range(500)), "l23"], "'l23'", "na_values"),
        ([*FRACTIONS, "<0.1"], "'<0.1'", "na_values"),
        ([*(f"{k} %" for k in range(1, 30)), "0.15"], "'0.15'", "numbers"),
        ([*map(str, range(18, 50)), "about 40"], "'about 40'", "numbers"),
        ([*map(str, range(500)), "many"], "'many'", "numbers"),
        ([*(f"2021-03-{d:02}" for d in range(1, 29)), "soon"], "'soon'", "to_datetime"),
    ],
)
def test_ambiguous_or_unparsable_text_raises_value_error(texts, message, remedy):
    with pytest.raises(ValueError, match=f"Column 'c' of X holds the text {message}.*{remedy}"):
        encode_texts(texts)
    assert len(encode_texts(texts, categorical_features=["c"])[0]) == len(texts)


@pytest.mark.parametrize(
    "texts",
    [
        ["1st", "2nd", "3rd"],
        [f"{k:05}" for k in range(300)],
        [*map(str, range(1, 21)), ">20", "<1"],
        [*FRACTIONS, "V57", "E909"],
        ["1Story", "1.5Fin", "2Story"],
        ["1.2.10", "1.3.11"],
        ["None", "NA", "?"],
        ["18-25", "26-35"],
    ],
)
def test_codes_are_read_as_levels(texts):
    assert sorted(encode_texts(texts)[0]) == sorted(f"c={text}" for text in texts)


def test_text_at_prediction_is_read_as_in_training():
    days = [f"{day}/03/2021" for day in range(1, 29)]
    model = L1Regressor(0).fit(pd.DataFrame({"c": days}), range(1, 29))
    for value in ("04/03/2021", "2021-03-04", datetime(2021, 3, 4)):
        assert model.predict(pd.DataFrame({"c": [value]})) == pytest.approx(4)


def fit_index(values):
    """Return a model that predicts the index of each of these equally spaced values."""
    return L1Regressor(0).fit(pd.DataFrame({"c": values}), np.arange(len(values)))


DAYS = pd.date_range("2021-03-01", periods=28)


@pytest.mark.parametrize(
    ("training_values", "texts", "reason"),
    [
        (DAYS.strftime("%d/%m/%Y"), ["03/04/2021", "03/25/2021"], "written with 'dmy'"),
        (DAYS, ["25/03/2021", "04/03/2021"], "two ways"),
        (["0,5", "1,5", "2,5"], ["1.234", "1.5"], "written with ','"),
        ([0.5, 1.5, 2.5], ["1,5", "1.234"], "two ways"),
    ],
)
def test_other_rows_of_a_batch_never_decide_the_format(training_values, texts, reason):
    with pytest.raises(ValueError, match=f"Column 'c' of X holds the text '{texts[1]}'.*{reason}"):
        fit_index(training_values).predict({"c": texts})


def test_two_digit_years_keep_their_order_with_a_warning():
    births = pd.date_range("1940-01-20", "2004-01-01", freq="200D")
    with pytest.warns(UserWarning, match="'c' of X has two-digit years.* 1940 to 2003"):
        model = fit_index(births.strftime("%d/%m/%y"))
    assert_allclose(model.predict({"c": births}), np.arange(len(births)), atol=1e-6)


@pytest.mark.parametrize("row_count", [2, 200])
def test_naive_times_are_in_the_time_zone_of_the_fit(row_count):
    moments = pd.date_range("2022-02-01", periods=200, freq="25h", tz="America/New_York")
    naive = moments.tz_localize(None)[-row_count:]
    for values in (naive, naive.astype(str), moments.tz_convert("Asia/Tokyo")[-row_count:]):
        predictions = fit_index(moments).predict(pd.DataFrame({"c": values}))
        assert_allclose(predictions, np.arange(200)[-row_count:], atol=1e-6)

    with pytest.raises(ValueError, match="'c' of X holds times without a time zone"):
        fit_index(moments.astype(str)).predict(pd.DataFrame({"c": naive}))
    with pytest.raises(ValueError, match="'c' of X holds times with a time zone"):
        fit_index(naive).predict(pd.DataFrame({"c": moments[-row_count:]}))
