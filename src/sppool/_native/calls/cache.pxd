# One bounded cache, for each stage of a call: checked shapes (_batch.collect), the bins of an axis
# (Pyramid.lay_axis, _tiles), plans (Maps.find_plan), and whole calls (forward.Repeat).

cpdef recall(key)  # None if it is not there
cpdef remember(key, value, Py_ssize_t nbytes)
