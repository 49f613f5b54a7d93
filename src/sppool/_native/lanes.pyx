"""The engine with a lane for each plane. lanes.pxd describes it."""

include "lanes/program.pxi"
include "lanes/plan.pxi"
include "lanes/walks.pxi"
include "lanes/job.pxi"
include "lanes/direct.pxi"
include "lanes/spread.pxi"
