"""Python runs this first in each process that a framework test starts.

While the frameworks are imported, full collections walk their millions of objects again and again,
and free next to nothing. Young objects are collected as ever, and the rest on request and at exit.
"""

import gc

gc.set_threshold(*gc.get_threshold()[:2], 1_000_000)
