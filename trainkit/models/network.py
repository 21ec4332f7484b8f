"""A small neural network whose scores don't saturate."""

import warnings

import numpy as np
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

from simgen.table import Array

# The limit on iterations is part of the regularisation. Folds are fitted in threads, where a
# filter around each fit would not hold.
warnings.filterwarnings("ignore", category=ConvergenceWarning, module=r"sklearn\.neural_network")

_ACTIVATIONS = {"relu": lambda x: np.maximum(x, 0), "logistic": expit}


class Network(MLPClassifier):
    """scikit-learn's network, with log odds: its probabilities tie at 1 for the best rows."""

    def decision_function(self, X: Array) -> Array:
        """Give the log odds of the second of two classes."""
        for weights, bias in zip(self.coefs_[:-1], self.intercepts_[:-1], strict=True):
            X = _ACTIVATIONS[self.activation](X @ weights + bias)
        return (X @ self.coefs_[-1] + self.intercepts_[-1])[:, 0]
