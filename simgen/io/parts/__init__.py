"""Catalogues too large for memory: regrouped by source on disk, and joined there."""
