"""Writes volumes for other programs, a plane at a time. NIfTI, NRRD and TIFF are beside their readers in `xct.io`."""
