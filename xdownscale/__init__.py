"""From a global weather state to a verified, kilometre-scale early warning.

Importing the package adds the ``.ews`` accessor to xarray's Dataset and DataArray.
"""

import lazy_loader

from xdownscale import accessor  # noqa: F401

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
