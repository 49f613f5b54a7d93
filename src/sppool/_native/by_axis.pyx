"""The engine that pools one axis at a time. by_axis.pxd describes it."""

include "by_axis/pass_plan.pxi"
include "by_axis/pass_run.pxi"
include "by_axis/plan.pxi"
include "by_axis/job.pxi"
include "by_axis/spread.pxi"
