"""Every option group, declared once. The command line and the docstrings are generated from these.

No module here imports a third-party library when it is loaded.
"""
