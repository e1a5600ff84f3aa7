"""One file per format. `rfusat.data.readers` lists them."""
