"""The jobs that xct does, one module to a verb. They are exported from `xct`."""
