"""The one definition of every setting, shared by the command line and the Python API."""
