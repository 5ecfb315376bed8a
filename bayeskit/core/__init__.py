"""Classification metrics and vector similarity, in NumPy alone."""

from bayeskit.core.confusion import ConfusionMatrix, confusion_matrix
from bayeskit.core.label_metrics import (
    accuracy,
    balanced_accuracy,
    f1,
    f_beta,
    false_positive_rate,
    mcc,
    precision,
    recall,
    specificity,
)
from bayeskit.core.posterior import credible_interval, probability_better
from bayeskit.core.ranking import (
    PrecisionRecallCurve,
    RocCurve,
    average_precision,
    best_threshold,
    precision_recall_curve,
    roc_auc,
    roc_curve,
)
from bayeskit.core.scoring import (
    CalibrationCurve,
    brier_score,
    calibration_curve,
    calibration_error,
    log_loss,
)
from bayeskit.core.similarity import (
    cosine_similarity,
    cosine_to_distance,
    distance_to_cosine,
    document_similarity,
)
from bayeskit.core.undefined import UndefinedMetricWarning

__all__ = [
    "CalibrationCurve",
    "ConfusionMatrix",
    "PrecisionRecallCurve",
    "RocCurve",
    "UndefinedMetricWarning",
    "accuracy",
    "average_precision",
    "balanced_accuracy",
    "best_threshold",
    "brier_score",
    "calibration_curve",
    "calibration_error",
    "confusion_matrix",
    "cosine_similarity",
    "cosine_to_distance",
    "credible_interval",
    "distance_to_cosine",
    "document_similarity",
    "f1",
    "f_beta",
    "false_positive_rate",
    "log_loss",
    "mcc",
    "precision",
    "precision_recall_curve",
    "probability_better",
    "recall",
    "roc_auc",
    "roc_curve",
    "specificity",
]
