"""Objects as nested state and back.

A save takes each object apart by its codec, and lists where it was in a table. A load puts it
together from the live object at that place, or by a class that the program has registered. The
table holds only labels to look up, so a file can have nothing imported or called.
"""

from . import registry, sharing, stateful, table
from .apart import Apart, take_apart, take_apart_alone, targets_in
from .codec import Needs
from .registry import changes_in_place, has_own_codec, register
from .table import marked
from .together import Rebuilder, loaded, read

__all__ = [
    "Apart",
    "Needs",
    "Rebuilder",
    "changes_in_place",
    "has_own_codec",
    "loaded",
    "marked",
    "read",
    "register",
    "registry",
    "sharing",
    "stateful",
    "table",
    "take_apart",
    "take_apart_alone",
    "targets_in",
]
