from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from lowrank_sdp.apps.sketch import InnerProductSketch
from lowrank_sdp.datasets.sketch import make_unit_vectors

FORMAT_1 = Path(__file__).parent / "format1"

# Never regenerate these fixtures: they represent files that users have saved. Each holds the codes
# of `make_waves`. The values are the inner product of codes 0 and 1, that of exact vector 2 and
# code 3, and the last decoded coordinate of code 3.
EXPECTED_VALUES = {
    "plain": [1.953543, 0.9582986, -20.22889],
    "axes": [1.971986, 0.959133, -26.78838],
    "grid": [1.953919, 0.963151, -34.71738],
    "projected": [2.053968, 0.9895603, -27.09422],
}


def make_waves(d):
    """Four deterministic vectors with norms from 1e-3 to 1e3, and a zero vector."""
    X = np.cos(np.outer([1, 1.05, 1.5, 1.6], np.linspace(0, 5, d)))
    X *= np.array([[1], [2], [1e-3], [1e3]]) / np.linalg.norm(X, axis=1, keepdims=True)
    return np.vstack([X, np.zeros(d)])


@pytest.mark.parametrize("name", EXPECTED_VALUES)
def test_format_1_fixtures_decode_to_pinned_values(name):
    model, codes = InnerProductSketch.load(FORMAT_1 / f"{name}.npz")
    X = make_waves(model.n_features_in_)
    actual = [
        model.inner_products(codes)[0, 1],
        model.query_inner_products(X, codes)[2, 3],
        model.inverse_transform(codes)[3, -1],
    ]
    assert actual == pytest.approx(EXPECTED_VALUES[name], rel=2e-5)
    assert actual[:2] == pytest.approx([X[0] @ X[1], X[2] @ X[3]], rel=0.15)
    assert model.norms(codes) == pytest.approx([1, 2, 1e-3, 1e3, 0], rel=1e-6)
    assert model.inner_products(model.transform(X), codes)[0, 1] == pytest.approx(
        actual[0], rel=0.2
    )


@pytest.mark.parametrize("name", EXPECTED_VALUES)
def test_format_1_fixtures_keep_stored_shrink_setting(name):
    assert InnerProductSketch.load(FORMAT_1 / f"{name}.npz")[0].shrink is True


@pytest.fixture(params=[{"bits": np.float32(1), "max_axes": 0, "shrink": True}, {}, {"eps": 0.1}])
def saved_sketch(request, tmp_path):
    X = pd.DataFrame(make_unit_vectors(200, 21, skew=2, random_state=0)).add_prefix("é")
    model = InnerProductSketch(**request.param, random_state=np.random.default_rng(0)).fit(X)
    model.save(tmp_path / "saved", model.transform(X))
    return model, X, tmp_path / "saved"


def test_save_load_round_trip_preserves_codes(saved_sketch):
    model, X, path = saved_sketch
    loaded, codes = InnerProductSketch.load(path)
    assert np.array_equal(loaded.transform(X), codes)
    assert np.array_equal(loaded.inner_products(codes), model.inner_products(model.transform(X)))
    assert loaded.get_params() == {**model.get_params(), "random_state": None}
    assert (loaded.model_size_, loaded.optimal_bits_) == (model.model_size_, model.optimal_bits_)
    loaded.save(path)
    assert InnerProductSketch.load(path)[1] is None


def test_load_rejects_corruption_that_changes_content(saved_sketch):
    model, X, path = saved_sketch
    original, codes = path.read_bytes(), model.transform(X)
    for position in range(0, len(original), 211):
        flipped = original[:position] + bytes([original[position] ^ 4]) + original[position + 1 :]
        for content in (flipped, original[:position]):
            path.write_bytes(content)
            try:
                assert np.array_equal(InnerProductSketch.load(path)[1], codes)
            except ValueError as error:
                assert "corrupt" in str(error) or "not a saved sketch" in str(error)


@pytest.mark.parametrize(
    ("edit", "message"), [({"dimension": 10**6}, "digest"), ({"version": 2}, "Upgrade")]
)
def test_load_rejects_modified_archive(saved_sketch, edit, message):
    path = saved_sketch[2]
    with np.load(path) as file:
        np.savez(path.with_suffix(".npz"), **{**file, **edit})
    with pytest.raises(ValueError, match=message):
        InnerProductSketch.load(path.with_suffix(".npz"))


def test_save_rejects_codes_of_another_sketch_without_overwriting(saved_sketch):
    model, X, path = saved_sketch
    before = path.read_bytes()
    other = InnerProductSketch(**{**model.get_params(), "random_state": 5}).fit(X)
    with pytest.raises(ValueError, match="another sketch"):
        model.save(path, other.transform(X))
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("first", "second", "scale"),
    [({}, {}, 2.0), ({}, {}, 1.01), ({"eps": 0.05}, {"eps": 0.0501}, 1)],
)
def test_sketches_with_same_seed_reject_each_others_codes(first, second, scale):
    X = make_unit_vectors(300, 128, random_state=0)
    codes = InnerProductSketch(**first, random_state=0).fit_transform(X)
    assert InnerProductSketch(**first, random_state=0).fit(X).norms(codes) == pytest.approx(1, 1e-5)
    with pytest.raises(ValueError, match="another sketch"):
        InnerProductSketch(**second, random_state=0).fit(scale * X).norms(codes)
