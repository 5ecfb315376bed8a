"""Classify handwritten digits with an infinitely wide network, as Lee et al. (2018) do.

Classification becomes regression on one-hot targets. All ten outputs share a kernel, so one
Cholesky factorisation gives every prediction, and every leave-one-out prediction too. The images
are Alpaydin and Kaynak's optical digits, as shipped with scikit-learn.
"""

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from sklearn.datasets import load_digits

from bayeskit import core, kernels
from bayeskit.gp.mlp import critical_weight_sd

NOISE_SD = 0.03

pixels, digit = load_digits(return_X_y=True)
x = pixels / np.sqrt(np.mean(pixels**2, axis=1, keepdims=True))
train, test = np.split(np.random.default_rng(1).permutation(len(x)), [1000])
targets = np.eye(10)[digit[train]] - 0.1


def classify(kernel: kernels.MLP) -> tuple[float, np.ndarray, np.ndarray]:
    """The leave-one-out error on the training rows; the test predictions and their variances."""
    factor = cho_factor(kernel(x[train]) + NOISE_SD**2 * np.eye(len(train)))
    inverse = cho_solve(factor, np.eye(len(train)))
    weights, cross = inverse @ targets, kernel(x[test], x[train])
    left_out_error = np.mean((weights / inverse.diagonal()[:, None]) ** 2)
    variance = kernel(x[test]).diagonal() - np.sum(cross @ inverse * cross, axis=1)
    return left_out_error, (cross @ weights).argmax(axis=1), variance


bias_sd = 0.2
weight_sd = critical_weight_sd("relu", bias_sd)
results = {
    (depth, tangent): classify(kernels.MLP(depth, "relu", weight_sd, bias_sd, tangent))
    for tangent in (False, True)
    for depth in (1, 3, 10)
}

print("kernel   depth  leave-one-out error  test accuracy")
for (depth, tangent), (error, predicted, _) in results.items():
    accuracy = core.accuracy(digit[test], predicted)
    print(f"{'tangent' if tangent else 'NNGP':<8} {depth:>5} {error:>20.5f} {accuracy:>14.3f}")

depth, tangent = min(results, key=lambda key: results[key][0])
_, predicted, variance = results[depth, tangent]
lower, upper = core.credible_interval("accuracy", digit[test], predicted)
print(f"\nThe training rows choose the {'tangent' if tangent else 'NNGP'} kernel of depth {depth}.")
print(f"Its accuracy lies between {lower:.3f} and {upper:.3f} with probability 0.9.")
print(f"Its macro F1 is {core.f1(digit[test], predicted, average='macro'):.3f}.")
auc = core.roc_auc(predicted != digit[test], variance)
print(f"Its predictive variance picks out its own mistakes with an AUC of {auc:.2f}.\n")
print(core.confusion_matrix(digit[test], predicted))
