"""OpenPCDet sets a switch here. None has any effect."""

SPCONV_USE_DIRECT_TABLE = False
