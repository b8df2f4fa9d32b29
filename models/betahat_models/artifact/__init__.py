"""A model as one file: a zip of JSON and .npy members, with a format version and checksums."""

from betahat_models.artifact.container import FORMAT_VERSION
from betahat_models.artifact.reading import load
from betahat_models.artifact.writing import dump

__all__ = ["FORMAT_VERSION", "dump", "load"]
