from sparsemlp._core.proxnewton.blocks cimport Blocks
from sparsemlp._core.proxnewton.descent cimport BlockDescent
from sparsemlp._core.proxnewton.face cimport Face
from sparsemlp._core.proxnewton.quadratic cimport ExplicitModel, ImplicitModel
from sparsemlp._core.runtime.scratch cimport ScratchBuffer


cdef class ClasswiseModel(ImplicitModel):
    cdef ScratchBuffer member_storage, row_buffer_storage
    cdef Py_ssize_t* members  # the working set's blocks, class by class
    cdef Py_ssize_t* ends     # class k has members[ends[k]:ends[k + 1]]
    cdef double* row_buffer

    cdef double group_by_class(self) except -1 nogil
    cdef void compute_class_gradients(self, Py_ssize_t k, double* out) noexcept nogil
    cdef void move_class(self, Py_ssize_t k, const double* steps) noexcept nogil


cdef class ClassDescent(BlockDescent):
    cdef ClasswiseModel classes
    cdef Blocks class_blocks
    cdef ExplicitModel explicit
    cdef Face face
    cdef BlockDescent inner_descent
    cdef ScratchBuffer matrix_storage, index_storage
    cdef double* matrices
    cdef Py_ssize_t* indices  # of the variables of `class_blocks` in the working set

    cdef int build(self, double n_entries) except -1 nogil
    cdef void select_class(self, Py_ssize_t k) noexcept nogil
