# Untyped access to arrays whose precision is chosen at run time.

from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer


cdef extern from * nogil:
    """
    #ifdef __GNUC__
    #define prefetch(address) __builtin_prefetch(address, 0, 2)
    #else
    #define prefetch(address) ((void)(address))
    #endif
    """
    void prefetch(const void* address)


cdef inline char* get_address(object array) except? NULL:
    """Return the address of the first element of a NumPy array, which the caller keeps alive."""
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_STRIDES)
    cdef char* data = <char*>view.buf
    PyBuffer_Release(&view)
    return data


cdef inline char* advance_pointer(
    bint is_float32, const void* pointer, Py_ssize_t count
) noexcept nogil:
    """Return the address `count` elements past `pointer`, for elements of 4 or 8 bytes."""
    return <char*>pointer + count * (4 if is_float32 else 8)
