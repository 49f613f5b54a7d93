# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, auto_pickle=False
"""The native driver. Its callers have validated everything; docs/architecture.md is the map."""

cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t, uint32_t, uintptr_t
from libc.string cimport memset
from libcpp.vector cimport vector

cnp.import_array()

include "native/loops.pxi"
include "native/team.pxi"
include "native/maps.pxi"
include "native/program.pxi"
include "native/lattice.pxi"
include "native/plan.pxi"
include "native/cache.pxi"
include "native/schedule.pxi"
include "native/fill.pxi"
include "native/fill_small.pxi"
include "native/fill_strips.pxi"
include "native/blocks.pxi"
include "native/pool.pxi"
include "native/boxes.pxi"
include "native/regions.pxi"
