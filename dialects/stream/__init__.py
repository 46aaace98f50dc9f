"""The stream level says where, when and in which bytes. `spec/stream.md` describes it."""

from refc.dialects.stream.memory import *
from refc.dialects.stream.resources import *
from refc.dialects.stream.work import *
