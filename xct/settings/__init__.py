"""Settings of how an input becomes a scan. Importing these loads no torch."""
