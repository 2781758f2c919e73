"""Host arrays of any size, processed in tiles and blocks of a few fixed shapes."""
