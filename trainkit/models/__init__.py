"""Classifiers with the scikit-learn interface, and trained models on disk."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
