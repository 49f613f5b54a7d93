# One bounded cache, for the bins of axes, for plans and for repeated calls.

cpdef recall(key)  # None if it is not there
cpdef remember(key, value, Py_ssize_t nbytes)
