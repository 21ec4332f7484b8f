"""Files: our HDF5 formats, tables, and the catalogues of other pipelines."""
