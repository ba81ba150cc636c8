"""A version carried to another registry scores identically, and a bad file changes nothing."""

import io
import json
from dataclasses import fields

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pca_ops
from pca_ops.lifecycle import model_file
from tests.support import databases, oracle

FRAME = oracle.table(1200).assign(site=["a", "b", "温度"] * 400, w=np.linspace(0.5, 2, 1200))
FRAME.loc[::40, "x2"] = np.nan
FEATURES = "x4,x0,x1,x2,x3"  # not in sorted order
VARIANTS = [
    {},
    {"n_components": 5, "standardize": False},
    {"group_by": "site", "explained_variance": 0.9, "whiten": True, "rotation": "varimax", "weight_column": "w"},
    {"categorical_columns": "site", "on_missing": "mean", "limits": "parametric"},
    {"on_missing": "estimate", "transforms": {"x0": "asinh", "x1": "yeo-johnson", "x3": "winsorize"}},
    {"robust": True, "missing_values": "-9999"},
    {"rotation": "promax", "component_names": "size,shape", "orient": "-x0,x1", "supplementary_columns": "site,w"},
]


def scores(db):
    db.run("transform", top_contributors=1)
    return db.frame("SELECT * FROM scores ORDER BY id").drop(columns=["pca_run_id", "pca_model_version"])


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """One file for each variant."""
    db = databases.in_file("sqlite", tmp_path_factory.mktemp("development"))
    db.put("source", FRAME)
    for i, variant in enumerate(VARIANTS):
        db.run("fit", model_name=f"m{i}", feature_columns=FEATURES, **variant)
    return [db.run("export_model", model_name=f"m{i}") for i in range(len(VARIANTS))]


@pytest.mark.parametrize("variant", VARIANTS, ids=lambda variant: "-".join(variant))
def test_an_imported_version_scores_identically(new_db, variant, tmp_path):
    development, production = new_db("duckdb"), new_db("duckdb")
    development.put("source", FRAME), production.put("source", FRAME)
    development.run("fit", model_name="trial", feature_columns=FEATURES, **variant)
    development.run("export_model", model_name="trial", output=tmp_path / "m.json")
    result = production.run("import_model", input=tmp_path / "m.json")
    assert (result.model_name, result.model_version, result.promoted) == ("m", 1, True)
    development.run("save_model", model=development.run("load_model", model_name="trial"))
    assert scores(production).equals(scores(development))
    ours, theirs = development.run("load_model", model_name="trial"), production.run("load_model")
    assert (ours.layout, ours.settings, ours.on_missing) == (theirs.layout, theirs.settings, theirs.on_missing)
    for field in fields(ours.components):
        np.testing.assert_array_equal(getattr(ours.components, field.name), getattr(theirs.components, field.name))


def test_every_database_gives_back_the_file_that_it_took(db, exported):
    for i, text in enumerate(exported):
        db.run("import_model", model_name=f"m{i}", input=io.StringIO(text))
        assert json.loads(db.run("export_model", model_name=f"m{i}")) == json.loads(text)


def test_an_import_follows_the_rules_of_a_fit(year):
    db = year.db
    year.run("fit", 2), year.run("fit", 10)
    february, october = (db.run("export_model", model_version=version) for version in (1, 2))

    def bring(text, **arguments):
        return db.run("import_model", input=io.StringIO(text), **arguments)

    late = bring(february)
    assert (late.model_version, late.promoted, late.window_end) == (3, False, "2024-03-01T00:00:00+00:00")
    assert year.run("transform", 2).model_version == 3
    assert [bring(october, promote=False).promoted, bring(october).promoted] == [False, True]
    db.run("promote", model_version=5, pin=True)
    assert "pinned" in bring(october).held_back
    db.run("fit", model_name="other", sql="SELECT id, x0 AS a, x1 AS b FROM source")
    with db.refuses("set force"):
        bring(october, model_name="other")
    retried = {"model_name": "other", "force": True, "run": pca_ops.Run(retry_key="k", is_retry=True)}
    assert bring(october, **retried) == bring(october, **retried)


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: json.dumps(json.loads(text), indent=2, sort_keys=True).replace("\n", "\r\n").encode(),
        lambda text: json.dumps(json.loads(text), ensure_ascii=False).encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),  # as PowerShell redirects it
        lambda text: text.replace(".0,", ",").encode(),
    ],
)
def test_a_file_may_be_saved_in_other_ways(exported, saved):
    assert model_file.dumps(model_file.loads(saved(exported[2]), "file")) == exported[2]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text[:-200], "cut short"),
        (lambda text: "", "cut short"),
        (lambda text: text.replace('"mean": [', '"mean": [1'), "checksum"),
        (lambda text: text.replace('"format_version": 1', '"format_version": 2'), "newer format 2.*Upgrade"),
        (lambda text: '{"a": 1}', "not a pca-ops model file"),
        (lambda text: "[" * 100_000, "nested too deeply"),
        (lambda text: '{"a":' * 2_000_000, "nested too deeply"),
    ],
)
def test_a_bad_file_is_refused_and_changes_nothing(lite, exported, spoil, message):
    with lite.refuses(message):
        lite.run("import_model", input=io.StringIO(spoil(exported[0])))


def test_a_huge_file_a_pickle_and_no_file_are_refused(lite, tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(1 << 36)  # sparse
    (tmp_path / "pickle").write_bytes(b"\x80\x04\x95\x05\x00\x00\x00\x00\x00\x00\x00\x8c\x01a\x94.")
    for name, message in {"huge": "too large.*256 MB", "pickle": "valid JSON", "absent": "can't be read"}.items():
        with lite.refuses(message):
            lite.run("import_model", input=tmp_path / name)


@settings(max_examples=300)
@given(st.data())
def test_damaged_bytes_are_refused_or_make_no_difference(exported, data):
    text = data.draw(st.sampled_from(exported))
    start = data.draw(st.integers(0, len(text)))
    end, noise = start + data.draw(st.integers(0, 4)), data.draw(st.binary(max_size=3) | st.sampled_from([b"7", b"-"]))
    try:
        model = model_file.loads(text.encode()[:start] + noise + text.encode()[end:], "file")
    except pca_ops.UserError:
        return
    assert model_file.dumps(model) == text


def places(node):
    for key in node if isinstance(node, dict) else range(min(len(node), 2)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


SCALARS = (
    st.none() | st.booleans() | st.integers(-2, 9) | st.floats() | st.sampled_from(["", "x0", "\0", "\ud800", 1e9])
)


@settings(max_examples=150)
@given(st.data(), st.just(...) | st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=2), max_leaves=4))
def test_an_edit_with_a_fresh_checksum_is_refused_or_gives_a_usable_model(exported, tmp_path_factory, data, value):
    document = json.loads(data.draw(st.sampled_from(exported)))
    node, key = (found := list(places(document["model"])))[data.draw(st.integers(0, len(found) - 1))]
    if value is ...:
        del node[key]
    else:
        node[key] = value
    document["sha256"] = model_file._digest(json.loads(json.dumps(document["model"]), parse_int=float))
    db = databases.in_file("sqlite", tmp_path_factory.getbasetemp())
    try:
        with np.errstate(all="ignore"):
            db.run("import_model", input=io.StringIO(json.dumps(document)))
            model = db.run("load_model")
            row = dict.fromkeys(model.layout.numbers, 1.0) | dict.fromkeys(["site", *model.layout.group_by], "a")
            assert "spe" in model.transform(row | dict.fromkeys(model.layout.levels, "a"), statistics=True)
    except pca_ops.UserError as error:
        assert not db.tables() or "must hold a list" in str(error)
