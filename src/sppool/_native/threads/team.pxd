# How many threads a call gets, and which thread may lead them. Work is in rough nanoseconds.

ctypedef void (*Region)(void*) noexcept nogil

cdef int choose_team(double work, threads) except -1
cdef int narrow_team(int team, double work) noexcept
# Calls `region`, which starts a team, on a thread where that is safe. False if there is none.
cdef bint lead(int team, Region region, void* argument) noexcept nogil
cdef void judge_team(double seconds, double seconds_alone) noexcept nogil
cdef void note_finished(double work) noexcept
cdef double now() noexcept nogil
