"""Each module declares how the drivers of one API are found, chosen and recognised."""
