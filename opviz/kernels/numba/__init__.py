"""The kernels that gain from compiling and from threads. Any that is missing here runs in NumPy."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
