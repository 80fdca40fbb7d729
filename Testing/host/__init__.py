"""Stands in for Slicer's desktop application, around the real MRML scene (slicer-core) and real Qt widgets (PySide6).

It offers only names that exist in Slicer 5.10 and 5.12, CTK or PythonQt, with their rules, so that code which passes
here runs there. Before adding a name, find it in the source file that its class's docstring or table gives.
"""
