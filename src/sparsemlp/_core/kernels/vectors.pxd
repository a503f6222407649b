# SIMD vectors of 32 bytes, for loops whose sums must stay in registers.
#
# With a compiler that has no vector extension they are scalars, so code must count the lanes.

cdef extern from *:
    """
    #ifdef __GNUC__
    #define VECTOR(size) __attribute__((vector_size(32), aligned(size), may_alias))
    #else
    #define VECTOR(size)
    #endif
    typedef float floats VECTOR(4);
    typedef double doubles VECTOR(8);
    """
    ctypedef float floats
    ctypedef double doubles

ctypedef fused vector:
    floats
    doubles


cdef inline Py_ssize_t get_item_size(const vector* _) noexcept nogil:
    """Return the size in bytes of one element of the vector type."""
    return sizeof(float) if vector is floats else sizeof(double)
