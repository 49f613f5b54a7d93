"""The cache. When it is full it starts again, which costs less than tracking each use."""

from libcpp.atomic cimport atomic

cdef enum:
    MAX_CACHED_BYTES = 8 << 20

cdef dict cache = {}
cdef atomic[Py_ssize_t] cached_bytes


def forget():
    cached_bytes.store(0)
    cache.clear()


cpdef recall(key):
    return cache.get(key)


cpdef remember(key, value, Py_ssize_t nbytes):
    if cached_bytes.load() > MAX_CACHED_BYTES:
        forget()
    cached_bytes.fetch_add(nbytes)
    cache[key] = value
