"""Sky models, visibilities, images and the sources measured in them."""
