# One bounded cache, for prepared calls, the bins of axes, and plans. When it is full it starts
# again, which costs less than tracking each use.

from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.long cimport PyLong_AsLongAndOverflow
from libcpp.atomic cimport atomic

cdef enum:
    MAX_CACHED_BYTES = 8 << 20
    MAX_KEY_LENGTH = 48
    MAX_KEY_MASK_BYTES = 8 << 10

# Not typed as a dict: Cython would then borrow what `get` finds, and without the GIL another
# thread could free it first.
cdef object cache = {}
cdef object get_cached = cache.get
cdef atomic[Py_ssize_t] cached_bytes


def forget():
    cached_bytes.store(0)
    cache.clear()


cpdef recall(key):
    """None if it is not there."""
    return get_cached(key)


cpdef remember(key, value, Py_ssize_t nbytes):
    if cached_bytes.load() > MAX_CACHED_BYTES:
        forget()
    cached_bytes.fetch_add(nbytes)
    cache[key] = value


cdef Py_ssize_t pack_levels(cnp.npy_intp* numbers, Py_ssize_t count, levels, int depth) noexcept:
    """Append plain integers, or tuples and lists of them. Return the new count, or else -1."""
    cdef int overflow = 0
    if not 0 <= count < MAX_KEY_LENGTH:
        return -1
    if type(levels) is int:
        numbers[count] = PyLong_AsLongAndOverflow(levels, &overflow)
        return count + 1 if numbers[count] > 0 else -1
    if depth == 2 or (type(levels) is not tuple and type(levels) is not list):
        return -1
    numbers[count] = -len(levels)
    count += 1
    for level in levels:
        count = pack_levels(numbers, count, level, depth + 1)
    return count


cdef tuple key_of_mask(mask, str layout):
    """None unless it is a small array of numbers, for one sample: a batch's hardly comes again."""
    if not (cnp.PyArray_CheckExact(mask) and cnp.PyArray_ISNUMBER(mask)
            and cnp.PyArray_NBYTES(mask) <= MAX_KEY_MASK_BYTES):
        return None
    if cnp.PyArray_NDIM(mask) > 1 and len(mask) > 1 and (layout is None or "N" in layout.upper()):
        return None
    return mask.tobytes(), mask.shape, (<cnp.ndarray>mask).descr


cpdef tuple key_of(x, levels, reduce, scheme, layout, order, mask=None):
    """A key for these options and, unless `x` is None, for arrays of its shape and dtype
    that have this very mask.

    It is None unless all are of types whose equality leaves no doubt: 2.0 equals 2, but is refused.
    """
    if not (type(reduce) is str and type(scheme) is str and type(order) is str
            and (layout is None or type(layout) is str)):
        return None
    cdef cnp.npy_intp[MAX_KEY_LENGTH] numbers
    cdef Py_ssize_t axis, ndim = 0
    dtype = None
    if x is not None:
        if not cnp.PyArray_CheckExact(x) or cnp.PyArray_NDIM(x) > 5:
            return None
        ndim, dtype = cnp.PyArray_NDIM(x), (<cnp.ndarray>x).descr
    if mask is not None:
        mask = key_of_mask(mask, layout)
        if mask is None:
            return None
    numbers[0] = ndim
    for axis in range(ndim):
        numbers[1 + axis] = cnp.PyArray_DIM(x, axis)
    cdef Py_ssize_t count = pack_levels(numbers, 1 + ndim, levels, 0)
    if count < 0:
        return None
    packed = PyBytes_FromStringAndSize(<char*>numbers, count * sizeof(cnp.npy_intp))
    return packed, dtype, reduce, scheme, layout, order, mask


def find_call(x, levels, reduce, scheme, layout, order, mask=None):
    """The call that was prepared for an array like `x` with these options, or None."""
    cdef tuple key = None if x is None else key_of(x, levels, reduce, scheme, layout, order, mask)
    return None if key is None else recall(key)
