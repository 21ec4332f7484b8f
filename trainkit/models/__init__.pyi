from .base import Classifier as Classifier
from .learner import Learner as Learner
from .logistic import PenalisedLogistic as PenalisedLogistic
from .margin import NewSourceMargin as NewSourceMargin
from .thresholds import SigmaThresholds as SigmaThresholds
