"""The way in: prepared calls, which choose a plan for each map and queue its job."""

include "calls/cache.pxi"
include "calls/costs.pxi"
include "calls/plans.pxi"
include "calls/overflow.pxi"
include "calls/call.pxi"
include "calls/scans.pxi"
