"""The cache. When it is full it starts again, which costs less than tracking each use."""

from libcpp.atomic cimport atomic

cdef enum:
    MAX_CACHED_BYTES = 8 << 20

# Not typed as a dict: Cython would then borrow what `get` finds, and without the GIL another
# thread could free it first.
cdef object cache = {}
cdef object get_cached = cache.get
cdef atomic[Py_ssize_t] cached_bytes


def forget():
    cached_bytes.store(0)
    cache.clear()


cpdef recall(key):
    return get_cached(key)


cpdef remember(key, value, Py_ssize_t nbytes):
    if cached_bytes.load() > MAX_CACHED_BYTES:
        forget()
    cached_bytes.fetch_add(nbytes)
    cache[key] = value
