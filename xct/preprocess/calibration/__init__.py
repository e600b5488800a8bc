"""Self-calibration: measures a scanner's misalignment, beam hardening and scatter from the scan itself."""
