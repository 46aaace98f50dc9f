"""The disk cache of compiled code, under the name that plug-ins import."""

from refc.cache import cached, digest

__all__ = ["cached", "digest"]
