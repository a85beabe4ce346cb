"""Before any data exist: what a model predicts, what a design can recover, and how many subjects it needs."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
