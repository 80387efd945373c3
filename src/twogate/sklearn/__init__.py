"""Classifying and regressing as scikit-learn estimators. Only fitting needs PyTorch."""

from twogate._extras import require

require("sklearn", "twogate.sklearn")

from twogate.sklearn.estimators import Classifier, Regressor  # noqa: E402

__all__ = ["Classifier", "Regressor"]
