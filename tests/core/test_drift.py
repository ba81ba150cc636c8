"""The drift check stays quiet on sound rows, and names the feature and the test of a real fault."""

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_digits, load_wine

from benchmarks import public_data
from tests.support.fitted import Fit

MIXING = np.random.default_rng(0).normal(size=(12, 12)) * np.geomspace(1, 0.1, 12)[:, None]

LAWS = {
    "gaussian": lambda r, n: r.normal(size=(n, 12)) @ MIXING,
    "heavy rows": lambda r, n: r.normal(size=(n, 12)) @ MIXING / np.sqrt(r.chisquare(3, (n, 1))),
    "heavy features": lambda r, n: r.standard_t(3, (n, 12)) @ MIXING,
    "skewed": lambda r, n: np.exp(r.normal(size=(n, 12)) @ MIXING / 1.5),
    "sparse": lambda r, n: r.normal(size=(n, 12)) * (r.random((n, 12)) < np.geomspace(0.005, 0.9, 12)),
    "bursts": lambda r, n: r.normal(size=(n, 12)) * np.where(r.random((n, 12)) < np.linspace(0.02, 0.6, 12), 1, 1e-4),
    "flags": lambda r, n: (r.random((n, 12)) < np.geomspace(0.002, 0.5, 12)) * 1.0,
}


def gaussian(n_rows, seed=1):
    return LAWS["gaussian"](np.random.default_rng(seed), n_rows)


@pytest.mark.parametrize("law", LAWS)
def test_fresh_rows_raise_under_one_percent_of_false_alarms(law):
    random = np.random.default_rng(1)
    fit = Fit(LAWS[law](random, 50_000), explained_variance=0.8)
    for size, windows in [(20, 300), (200, 100), (300_000, 1)]:
        assert np.mean([bool(fit.findings(LAWS[law](random, size))) for _ in range(windows)]) < 0.01, size


@pytest.mark.parametrize("load", [load_wine, load_breast_cancer, load_digits])
def test_real_data_is_quiet_on_the_fitted_rows_and_on_a_held_out_third(load):
    rows = np.random.default_rng(0).permutation(load().data)
    same = Fit(rows).drift(rows)
    assert not same.findings and (same.t2_ratio, same.spe_ratio) == pytest.approx((1, 1))
    assert not Fit(rows[len(rows) // 3 :]).findings(rows[: len(rows) // 3])


@pytest.fixture(scope="module")
def plant():
    frame = public_data.plant().rename_axis("id").reset_index()
    return frame, Fit(frame)


@pytest.mark.parametrize("length", ["2h", "6h", "1D", "3D"])
def test_a_real_plants_own_windows_pass(plant, length):
    frame, fit = plant
    assert [
        fit.findings(rows) for _, rows in frame.resample(length, on="seen") if len(rows) and fit.findings(rows)
    ] == []


def test_a_real_plants_faults_are_still_found(plant):
    frame, fit = plant
    day = frame[frame["seen"].dt.day == 28]
    tags = [tag for tag in frame.filter(like="tag") if frame.resample("6h", on="seen")[tag].std().min() > 0]
    assert len(tags) > 40
    for tag in tags:
        assert fit.findings(day.assign(**{tag: day[tag].iloc[0]}))[0] == (tag, "stuck")
        assert fit.findings(day.assign(**{tag: day[tag] + 20 * frame[tag].std()}))[0] == (tag, "shifted")


def test_a_later_sound_run_of_a_simulated_plant_is_quiet_and_its_faults_are_found():
    fit, later = (
        Fit(public_data.tennessee_eastman("d00").to_numpy()),
        public_data.tennessee_eastman("d00_te").to_numpy(),
    )
    assert sum(bool(fit.findings(later[first : first + n])) for n in (40, 160, 480) for first in range(0, 960, n)) <= 1
    # Faults 3, 9 and 15 are known to leave no trace in means and variances.
    faults = [fault for fault in range(1, 21) if fault not in (3, 9, 15)]
    assert [f for f in faults if not fit.findings(public_data.tennessee_eastman(f"d{f:02}_te").to_numpy()[160:])] == []


FAULTS = {
    "shifted by 2 sd": (lambda x: x + 2 * x.std(ddof=1), {"shifted", "relation"}),
    "stuck at its mean": (lambda x: np.full_like(x, x.mean()), {"stuck"}),
    "stuck at one reading": (lambda x: np.full_like(x, x[7]), {"stuck"}),
    "inches to centimetres": (lambda x: x * 2.54, {"shifted", "wider"}),
    "grams to kilograms": (lambda x: x / 1000, {"stuck"}),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("load", [load_wine, load_breast_cancer])
def test_a_fault_in_any_feature_of_real_data_fires_and_is_named_first(load, fault):
    rows, (change, tests) = load().data, FAULTS[fault]
    fit = Fit(rows)
    for j in range(rows.shape[1]):
        faulty = rows.copy()
        faulty[:, j] = change(rows[:, j])
        assert fit.findings(faulty)[:1] in [[(f"x{j}", test)] for test in tests]


@pytest.mark.parametrize(("load", "feature"), [(load_wine, 6), (load_breast_cancer, 0), (load_breast_cancer, 21)])
def test_a_broken_correlation_fires_though_means_and_variances_are_unchanged(load, feature):
    rows = load().data
    fit = Fit(rows)
    rows[:, feature] = np.random.default_rng(0).permutation(rows[:, feature])
    assert (f"x{feature}", "relation") in fit.findings(rows)[:2]


def test_a_broken_correlation_fires_when_every_component_is_kept():
    fit, rows = Fit(gaussian(2000), explained_variance=1), gaussian(300, 2)
    rows[:, 3] = rows[::-1, 3]
    assert fit.findings(rows)[0] == ("x3", "relation")


def test_a_stuck_sensor_fires_in_twenty_rows_and_a_halved_spread_in_many():
    random = np.random.default_rng(2)
    fit = Fit(random.normal(size=(5000, 4)))
    assert fit.findings(random.normal(size=(20, 4)) * [1, 0, 1, 1]) == [("x1", "stuck")]
    assert fit.findings(random.normal(size=(2000, 4)) * [1, 1, 0.45, 1]) == [("x2", "stuck")]
    assert not fit.findings(random.normal(size=(2000, 4)) * [1, 1, 0.55, 1])


@pytest.mark.parametrize("n_rows", [20, 300])
@pytest.mark.parametrize("wild", [-9999, 1e99])
def test_one_wild_value_neither_hides_a_fault_nor_makes_one(wild, n_rows):
    fit, rows = Fit(fitted := gaussian(500)), gaussian(n_rows, 2)
    rows[3, 5] = wild
    assert not fit.findings(rows)
    rows[:, 5] += 7 * fitted[:, 5].std()
    assert fit.findings(rows)[0] == ("x5", "shifted")
    rows[4:, 5] = rows[:3, 5] = 0
    assert n_rows == 20 or fit.findings(rows)[0] == ("x5", "stuck")


@pytest.mark.parametrize("factor", [5, 1000, 1e99 / 100])
def test_a_rescaled_feature_is_reported_with_its_size(factor):
    fit, rows = Fit(gaussian(5000)), gaussian(2000, 2)
    rows[:, 2] *= factor
    first = fit.drift(rows).findings[0]
    assert (first.feature, first.test, first.allowed) == (2, "wider", pytest.approx(2, rel=0.01))
    assert first.ratio == pytest.approx(min(factor, 2e6), rel=0.1)
    assert factor > 1000 or not fit.findings(rows, max_ratio=20 * factor)


@pytest.mark.parametrize("share", [0.18, 0.3, 1])
def test_new_gaps_are_drift(share):
    fit, rows = Fit(gaussian(500)), gaussian(300, 2)
    rows[: int(share * 300), 4] = np.nan
    assert fit.findings(rows) == [("x4", "missing")]


def test_gaps_as_in_the_fit_are_no_drift():
    fitted, rows = gaussian(500), gaussian(300, 2)
    fitted[::6, 4] = rows[::5, 4] = rows[7, 1] = np.nan
    assert not Fit(fitted).findings(rows)
