"""URLs as places beside paths, and what Python adds to C's stores: fsspec, and botocore's keys."""

from .._native import stores
from . import fsspec_store, s3_keys
from .places import Location, Place, Url, is_file, is_folder, location, place_of

__all__ = ["Location", "Place", "Url", "is_file", "is_folder", "location", "place_of"]

stores.register("*", fsspec_store.serve)
if s3_keys.are_available():
    stores.set_s3_keys(s3_keys.give)
