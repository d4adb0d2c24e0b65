"""Libraries written for the Array API give the same results on tensors as on NumPy's arrays."""

import copy

import einops.array_api as einops
import numpy as np
import pytest
import sklearn
from sklearn import metrics, model_selection, preprocessing
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.metrics import pairwise
from sklearn.mixture import GaussianMixture
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline, make_union

import opchain as oc

_random = np.random.default_rng(0)
LABELS, GUESSES = _random.integers(0, 3, (2, 40))
TAGS, GUESSED_TAGS = _random.integers(0, 2, (2, 40, 3))
FEATURES = _random.normal(size=(40, 4)) + LABELS[:, None]
UNSEEN = _random.normal(size=(7, 4)) + 1
TARGETS, ESTIMATES, WEIGHTS = _random.uniform(0.1, 0.9, (3, 40))
PROBABILITIES = _random.dirichlet([1, 1, 1], 40)
IMAGES = _random.normal(size=(2, 3, 4, 6))


@pytest.fixture(autouse=True)
def _dispatch(cluster):
    with sklearn.config_context(array_api_dispatch=True):
        yield
    cluster.sync()


def assert_same(actual, expected):
    if isinstance(expected, tuple | list):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
        return
    if isinstance(expected, np.ndarray):
        assert isinstance(actual, oc.Tensor)
        assert (actual.dtype.name, actual.shape) == (expected.dtype.name, expected.shape)
    tolerance = 1e-5 if np.asarray(expected).dtype == np.float32 else 1e-9
    np.testing.assert_allclose(np.asarray(actual), expected, rtol=tolerance, atol=tolerance)


def check(call, *arrays):
    """Compares the call on tensors and on arrays: its results, and its inputs afterwards."""
    tensors, arrays = [oc.asarray(each) for each in arrays], [each.copy() for each in arrays]
    assert_same(call(*tensors), call(*arrays))
    assert_same(tensors, arrays)


def name_of(value):
    return getattr(value, "__name__", None) or " ".join(repr(value).split())


SCALERS = [
    preprocessing.StandardScaler(),
    preprocessing.MinMaxScaler(clip=True),
    preprocessing.MaxAbsScaler(),
]
TRANSFORMERS = [
    *SCALERS,
    preprocessing.Normalizer("l1"),
    preprocessing.Normalizer("l2"),
    preprocessing.Normalizer("max"),
    preprocessing.Binarizer(threshold=0.5),
    preprocessing.PolynomialFeatures(3),
    preprocessing.PolynomialFeatures(interaction_only=True),
]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("transformer", TRANSFORMERS, ids=name_of)
def test_a_transformer_gives_the_same_features(transformer, dtype):
    def call(x, unseen):
        return sklearn.clone(transformer).fit(x).transform(unseen)

    check(call, FEATURES.astype(dtype), UNSEEN.astype(dtype))


@pytest.mark.parametrize("scaler", SCALERS, ids=name_of)
def test_a_scaler_learns_in_parts_and_skips_missing_values(scaler):
    def call(x, more):
        fitted = sklearn.clone(scaler).partial_fit(x).partial_fit(more)
        return fitted.scale_, fitted.transform(x), fitted.inverse_transform(more)

    check(call, np.where(FEATURES > 2.5, np.nan, FEATURES), UNSEEN)


def test_a_scaler_without_copy_changes_the_tensor_in_place():
    x = oc.asarray(FEATURES)
    preprocessing.StandardScaler(copy=False).fit_transform(x)
    assert_same(x, preprocessing.StandardScaler().fit_transform(FEATURES))


def test_a_kernel_is_centered():
    check(lambda x: preprocessing.KernelCenterer().fit_transform(x @ x.T), FEATURES)


@pytest.mark.parametrize("kind", [preprocessing.LabelEncoder, preprocessing.LabelBinarizer])
def test_labels_are_encoded_and_decoded(kind):
    def call(labels, others):
        encoder = kind().fit(labels)
        encoded = encoder.transform(others)
        return encoder.classes_, encoded, encoder.inverse_transform(encoded)

    check(call, 7 * LABELS - 3, 7 * GUESSES - 3)


def test_validation_finds_a_nan():
    with pytest.raises(ValueError, match="Input X contains NaN"):
        preprocessing.Normalizer().fit(oc.asarray([[1.0, oc.nan]]))


_CLASSES, _TAGS = (LABELS, GUESSES), (TAGS, GUESSED_TAGS)
_SCORES, _NUMBERS = (LABELS % 2, ESTIMATES), (TARGETS, ESTIMATES)
METRICS = [
    (metrics.accuracy_score, _CLASSES, {}),
    (metrics.confusion_matrix, _CLASSES, {}),
    (metrics.multilabel_confusion_matrix, _CLASSES, {}),
    (metrics.precision_recall_fscore_support, _CLASSES, {}),
    (metrics.f1_score, _CLASSES, {"average": "micro", "labels": [0, 2]}),
    (metrics.hamming_loss, _TAGS, {}),
    (metrics.jaccard_score, _TAGS, {"average": "samples", "zero_division": 0}),
    (metrics.log_loss, (LABELS, PROBABILITIES), {}),
    (metrics.brier_score_loss, _SCORES, {}),
    (metrics.average_precision_score, _SCORES, {}),
    (metrics.precision_recall_curve, _SCORES, {}),
    (metrics.det_curve, _SCORES, {}),
    (metrics.r2_score, _NUMBERS, {}),
    (metrics.d2_pinball_score, _NUMBERS, {"alpha": 0.3}),
    (metrics.explained_variance_score, _NUMBERS, {}),
    (metrics.mean_tweedie_deviance, _NUMBERS, {"power": 1.5}),
    (metrics.median_absolute_error, _NUMBERS, {}),
    (metrics.root_mean_squared_log_error, _NUMBERS, {}),
    (metrics.mean_squared_error, (PROBABILITIES, TAGS), {"multioutput": "raw_values"}),
]


@pytest.mark.parametrize(
    ("metric", "data", "options"), METRICS, ids=[name_of(m[0]) for m in METRICS]
)
def test_a_metric_is_the_same_with_and_without_weights(metric, data, options):
    check(lambda a, b: metric(a, b, **options), *data)
    check(lambda a, b, weights: metric(a, b, sample_weight=weights, **options), *data, WEIGHTS)


def test_clusters_get_the_same_score():
    check(metrics.calinski_harabasz_score, FEATURES, LABELS)


@pytest.mark.parametrize(
    "function",
    [
        pairwise.additive_chi2_kernel,
        pairwise.chi2_kernel,
        pairwise.cosine_distances,
        pairwise.euclidean_distances,
        pairwise.laplacian_kernel,
        pairwise.manhattan_distances,
        pairwise.pairwise_distances_argmin,
        pairwise.polynomial_kernel,
        pairwise.rbf_kernel,
        pairwise.sigmoid_kernel,
    ],
)
def test_pairs_of_rows_compare_the_same(function):
    check(function, abs(FEATURES), abs(UNSEEN))


def test_threads_fill_one_matrix_of_distances():
    check(lambda x: pairwise.pairwise_distances(x, n_jobs=2), FEATURES)


@pytest.mark.parametrize("stratified", [False, True])
def test_a_split_picks_the_same_rows(stratified):
    def call(x, y):
        stratify = y if stratified else None
        return model_selection.train_test_split(x, y, random_state=0, stratify=stratify)

    check(call, FEATURES, LABELS)


CLASSIFIERS = {
    "naive_bayes": GaussianNB(),
    "logistic": LogisticRegression(class_weight="balanced"),
    "calibrated": CalibratedClassifierCV(LogisticRegression(), method="temperature", cv=2),
    "grid_search": model_selection.GridSearchCV(GaussianNB(), {"var_smoothing": [10, 1e-9]}, cv=2),
    "pipeline": make_pipeline(
        make_union(preprocessing.StandardScaler(), preprocessing.Normalizer()), GaussianNB()
    ),
    "mixture": GaussianMixture(3, covariance_type="diag", init_params="random", random_state=0),
}


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_classifier_learns_the_same(name):
    def call(x, y, unseen):
        fitted = sklearn.clone(CLASSIFIERS[name]).fit(x, y)
        return fitted.predict(unseen), fitted.predict_proba(unseen), fitted.score(x, y)

    check(call, FEATURES, LABELS, UNSEEN)


def test_a_regressor_learns_the_same():
    check(
        lambda x, y, unseen: PoissonRegressor().fit(x, y).predict(unseen), FEATURES, TARGETS, UNSEEN
    )


def test_cross_validation_predicts_the_same():
    check(
        lambda x, y: model_selection.cross_val_predict(GaussianNB(), x, y, cv=3), FEATURES, LABELS
    )


def test_a_fitted_estimator_can_be_copied():
    check(lambda x, y: copy.deepcopy(GaussianNB().fit(x, y)).predict_proba(x), FEATURES, LABELS)


@pytest.mark.parametrize(
    ("pattern", "sizes"),
    [
        ("b c h w -> b h w c", {}),
        ("b c h w -> h (b w) c", {}),
        ("b c (h p) (w q) -> b (h w) (p q c)", {"p": 2, "q": 3}),
        ("b ... w -> w 1 (...) b", {}),
    ],
)
def test_einops_rearranges(pattern, sizes):
    check(lambda x: einops.rearrange(x, pattern, **sizes), IMAGES)


def test_einops_stacks_a_list():
    check(lambda x, y: einops.rearrange([x, y], "n b c h w -> b (n c) h w"), IMAGES, -IMAGES)


@pytest.mark.parametrize("reduction", ["min", "max", "sum", "mean", "prod", "any", "all"])
def test_einops_pools(reduction):
    images = IMAGES > 0 if reduction in ("any", "all") else IMAGES
    check(lambda x: einops.reduce(x, "b c (h 2) (w 2) -> b h w c", reduction), images)


@pytest.mark.parametrize("pattern", ["b c h w -> b c (h n) w", "b c h w -> n b (2 c) w h"])
def test_einops_repeats(pattern):
    check(lambda x: einops.repeat(x, pattern, n=3), IMAGES)


def test_einops_packs_and_unpacks():
    def call(*parts):
        packed, shapes = einops.pack(parts, "b * w")
        return packed, einops.unpack(packed, shapes, "b * w")

    check(call, IMAGES, IMAGES[:, 0], IMAGES[:, 1, 2])
