"""One Docker engine, wherever it is."""
