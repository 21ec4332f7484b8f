"""Make and hold measurements of transient, variable and stable sources."""

import lazy_loader

__version__ = "0.1.0"

# The public names are listed in __init__.pyi and load on first use, so commands start quickly.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
