"""The two models that the recipe was measured on."""

DEFAULT_MODEL = "MoritzLaurer/deberta-v3-base-zeroshot-v2.0"
"""The model that runs when none is named: a 378 MB download."""

SMALL_MODEL = "MoritzLaurer/deberta-v3-xsmall-zeroshot-v1.1-all-33"
"""A faster and weaker model: a 150 MB download."""

REVISIONS = {
    DEFAULT_MODEL: "8e7e5af5983a0ddb1a5b45a38b129ab69e2258e8",
    SMALL_MODEL: "262ae02f29173eec1c250f90804dc7edc677dcff",
}
"""The commit that each is downloaded at, unless another is asked for."""
