"""Measure LLMs by which answers they choose: the LLM Nominal Response Model in JAX.

The names in `__init__.pyi` are the public interface. They load on first use, so importing the
package is quick and does not import JAX.
"""

import lazy_loader

__version__ = "0.2.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
