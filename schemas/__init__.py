"""JSON Schemas of the recipes, the HDF5 layouts and the JSON outputs."""
