"""Sharing jobs among threads. threads.pxd is all that the other modules see."""

include "threads/team.pxi"
include "threads/schedule.pxi"
