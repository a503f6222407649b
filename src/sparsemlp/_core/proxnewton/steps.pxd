from sparsemlp._core.objectives.linear cimport LinearObjective
from sparsemlp._core.proxnewton.blocks cimport Blocks
from sparsemlp._core.proxnewton.class_descent cimport ClassDescent
from sparsemlp._core.proxnewton.descent cimport BlockDescent
from sparsemlp._core.proxnewton.dual cimport DualNewton
from sparsemlp._core.proxnewton.face cimport Face
from sparsemlp._core.proxnewton.quadratic cimport ExplicitModel, ImplicitModel
from sparsemlp._core.runtime.scratch cimport ScratchBuffer

cdef enum:
    # Variables in an explicit Hessian, whose factorization cannot be interrupted.
    MAX_EXPLICIT_VARIABLES = 3000

# How the quadratic model is minimized.
cdef enum Strategy:
    NO_STRATEGY  # signals an exception
    MATRIX       # block descent on an explicit Hessian
    COLUMNS      # block descent through the columns of X
    CLASSES      # block descent with an explicit Hessian per class
    ROWS         # Newton's method on the dual

# The size of the working set, and its costs in reads of one entry of a dense column.
ctypedef struct Workload:
    double n_single_columns  # the columns that are not read as part of a category
    double n_entries         # stored in those columns
    double n_categories
    double n_ridged          # variables with a ridge penalty that are not fixed at zero
    double condition_number  # the mean ratio of their curvature to their ridge
    double read_cost         # of all the columns
    double build_cost        # of the explicit Hessian
    double class_entries     # in the classes' Hessians
    Py_ssize_t row_stride    # the explicit Hessian reads one in this many runs of rows
    double budget            # the cost of the best strategy other than COLUMNS


cdef class Stepper:
    cdef LinearObjective objective
    cdef Blocks blocks
    cdef ExplicitModel explicit
    cdef ImplicitModel implicit
    cdef Face face
    cdef BlockDescent descent
    cdef ClassDescent class_descent
    cdef DualNewton dual
    cdef ScratchBuffer vectors
    cdef const double* target_point  # the minimizer of the last model
    cdef Py_ssize_t n_sharing        # outputs that share the explicit Hessian
    cdef double l2
    cdef bint has_dual_failed  # ROWS has failed on this problem
    cdef bint needs_exact_hessian  # a subsampled Hessian has failed on this problem
    cdef bint needs_float64_hessian  # a rounded Hessian may have slowed the steps
    cdef bint is_dense         # the penalty will leave few variables at zero
    cdef bint is_quadratic     # the model is exact
    cdef bint is_evaluated     # the objective was last evaluated at the working set's point
    cdef bint has_moved        # set by every step, and cleared by the caller
    cdef double last_decrease  # of the objective in the last step, to first order
    cdef double negligible_decrease  # of the objective, or 0 if only the violation counts
    cdef double n_sweeps       # expected for an implicit model
    cdef double reuse_cost     # accumulated since the explicit Hessian was built
    cdef double damping, initial_value, min_violation, next_violation_target
    # Consecutive steps that reduced neither the violation nor the value.
    cdef Py_ssize_t n_stalled_steps
    cdef Py_ssize_t n_slow_steps  # steps since the violation fell below `next_violation_target`

    cdef int evaluate_point(self, bint with_gradient) except -1 nogil
    cdef void set_negligible_decrease(self, double optimism_fraction) noexcept nogil
    cdef void invalidate_hessian(self) noexcept nogil
    cdef void reset_progress(self, double violation) noexcept nogil
    cdef bint is_stalled(self) noexcept nogil
    cdef double step(
        self, double violation, double target_tolerance, Py_ssize_t n_solves
    ) except? -1 nogil
    cdef Workload measure_workload(self) noexcept nogil
    cdef Strategy choose_strategy(
        self, Workload* workload, Py_ssize_t n_solves
    ) except NO_STRATEGY nogil
    cdef int minimize_model(
        self, Strategy strategy, const Workload* workload, double tol
    ) except -1 nogil
    cdef Py_ssize_t choose_row_stride(self, const Workload* workload) noexcept nogil
    cdef bint can_round_hessian(self) noexcept nogil
    cdef int build_hessian(self, Py_ssize_t row_stride) except -1 nogil
    cdef void repair_sampled_diagonal(self) noexcept nogil
    cdef void damp_curvature(self) noexcept nogil
    cdef double move_towards_target(self, bint use_matrix) except? -1 nogil
    cdef double search_line(
        self, double slope, const double* start, const double* old_gradient, double* displacement
    ) except -1 nogil
