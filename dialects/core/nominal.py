"""A metaclass that makes `isinstance` cheap. Passes spend much of their time in it."""

from abc import ABCMeta


class Nominal(ABCMeta):
    """Counts only real subclasses, where `ABCMeta` also looks for registered ones."""

    __instancecheck__ = type.__instancecheck__
    __subclasscheck__ = type.__subclasscheck__
