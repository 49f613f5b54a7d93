# Quick sums can overflow where precise ones would not. The few means that did are replaced.

from libc.stdint cimport uint16_t, uint32_t
from libc.string cimport memcpy

cdef enum:
    INFINITY_BITS = 0x7f800000  # of float32; those of a NaN are more


cdef inline uint32_t magnitude_at(cnp.ndarray result, Py_ssize_t index) noexcept:
    """The bits of a quick mean, which is float32 or bfloat16, as those of a positive float32."""
    cdef uint32_t bits = 0
    cdef uint16_t half = 0
    if cnp.PyArray_ITEMSIZE(result) == sizeof(half):
        memcpy(&half, cnp.PyArray_BYTES(result) + index * sizeof(half), sizeof(half))
        bits = <uint32_t>half << 16
    else:
        memcpy(&bits, cnp.PyArray_BYTES(result) + index * sizeof(bits), sizeof(bits))
    return bits << 1 >> 1


cdef bint has_overflowed(cnp.ndarray result) noexcept:
    """Whether any quick mean may have."""
    cdef Py_ssize_t i
    for i in range(cnp.PyArray_SIZE(result)):
        if magnitude_at(result, i) >= INFINITY_BITS:
            return True
    return False


cdef void mend_overflows(cnp.ndarray result, cnp.ndarray precise) noexcept:
    """Replace only the means that overflowed.

    Idle lanes and padding can overflow too, and they must not change a bit of any other mean.
    """
    cdef Py_ssize_t i, size = cnp.PyArray_ITEMSIZE(result)
    for i in range(cnp.PyArray_SIZE(result)):
        if magnitude_at(result, i) >= INFINITY_BITS >= magnitude_at(precise, i):
            memcpy(cnp.PyArray_BYTES(result) + i * size,
                   cnp.PyArray_BYTES(precise) + i * size, size)
