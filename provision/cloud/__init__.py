"""Google's APIs, with their types and errors turned into ours."""

import warnings

# Some releases of Google's libraries print this on import, a year before they drop a Python.
warnings.filterwarnings("ignore", "You are using a Python version", FutureWarning, r"google\.")
