"""Read MCAP robot recordings as decoded clips and aligned samples in Daft.

The names here and in `daft_mcap.torch` are the whole public API. `__init__.pyi` lists them, and each is imported when
it is first used.
"""

import lazy_loader

__version__ = "0.1.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
