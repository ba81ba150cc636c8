"""Whatever the rows and the settings, a fit gives finite figures, with no NumPy warning, and passes its own check."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from pca_ops import UserError
from tests.support.fitted import Fit, Unfittable

COLUMNS = {
    "gaussian": lambda r, n, _: r.normal(size=n),
    "huge": lambda r, n, _: r.normal(size=n) * 1e40,
    "tiny": lambda r, n, _: r.normal(size=n) * 1e-40,
    "heavy": lambda r, n, _: r.standard_cauchy(n),
    "constant": lambda r, n, _: np.full(n, 0.1),
    "rating": lambda r, n, _: r.integers(1, 4, n) * 1.0,
    "rare": lambda r, n, _: (r.random(n) < 0.03) * 1.0,
    "walk": lambda r, n, _: r.normal(size=n).cumsum(),
    "step": lambda r, n, _: (np.arange(n) > n // 2) * 1.0,
    "copy": lambda r, n, last: 2 * last,
    "gappy": lambda r, n, _: np.where(r.random(n) < 0.3, np.nan, r.normal(size=n)),
}
OPTIONS = st.fixed_dictionaries(
    {
        "on_missing": st.sampled_from(["skip", "mean", "estimate"]),
        "robust": st.booleans(),
        "standardize": st.sampled_from([True, True, False]),
        "explained_variance": st.sampled_from([0.5, 0.95, 1]),
        "rotation": st.sampled_from([None, None, "varimax", "promax"]),
        "alpha": st.sampled_from([0.0001, 0.01, 0.3]),
        "label": st.sampled_from([None, "group_by", "categorical_columns"]),
        "weighted": st.booleans(),
    }
)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(max_examples=150)
@given(
    st.lists(st.sampled_from([*COLUMNS]), min_size=1, max_size=7),
    st.sampled_from([2, 3, 9, 60, 500]),
    OPTIONS,
    st.integers(0, 99),
)
def test_awkward_rows(kinds, n_rows, options, seed):
    random, frame, last = np.random.default_rng(seed), pd.DataFrame({"id": np.arange(n_rows)}), np.ones(n_rows)
    for j, kind in enumerate(kinds):
        frame[f"x{j}"] = last = COLUMNS[kind](random, n_rows, last)
    if options.pop("weighted"):
        frame["w"] = random.integers(0, 4, n_rows)
    if role := options.pop("label"):
        frame["label"], options[role] = random.choice([*"abc"], n_rows, p=[0.7, 0.29, 0.01]), ["label"]
        assume(role == "group_by" or options["standardize"])
    try:
        fit = Fit(frame, batch=100, **options)
    except (UserError, Unfittable):
        assume(False)

    for name, array in vars(fit.components).items():
        may_be_nan = fit.components.__dataclass_fields__[name].metadata["may_be_nan"]
        assert array is None or (np.isfinite(array) | np.isnan(array) & may_be_nan).all(), name
    assert all(np.isfinite(figure).all() for figure in fit.figures(frame, "scores", "t2", "spe"))
    assert options["robust"] or "gappy" in kinds or not fit.findings(frame)
