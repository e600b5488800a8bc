"""The parts of `xct bench`: what is compared, the process that runs it, and the tables and pictures."""
