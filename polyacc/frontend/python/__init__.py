"""Python functions to loop IR, by the rules of CPython and NumPy 2."""

from polyacc.frontend.python.source import PythonSource

__all__ = ["PythonSource"]
