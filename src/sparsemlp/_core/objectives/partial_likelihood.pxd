from libc.stdint cimport int32_t

from sparsemlp._core.objectives.losses cimport Loss

# The role of a row in the recurrence for the Hessian.
cdef enum Role:
    UNTIED
    FIRST_TIED
    TIED
    LAST_TIED

# A run of censored rows, followed by the events at one time.
ctypedef struct TimeStep:
    int32_t start, first_event, stop
    bint starts_stratum
    double weight          # the total weight of the events
    # The other fields are set by each evaluation. A row's risk is weight * exp(score - reference).
    double reference
    double carry           # converts the previous step's risks to this step's reference
    double other_risk      # of the risk set without the events
    double event_risk      # of the events
    double other_hazard    # the hazard that this step adds for a row without an event
    double event_hazard    # the hazard that it adds for one of its events

# One row's coefficients in the recurrence of `compute_terms`.
ctypedef struct HessianTerm:
    Role role
    double fraction, root
    double tie_fraction, tie_root  # on the last of tied events: the coefficients of their set


cdef class PartialLikelihood(Loss):
    cdef object storage, times, entries
    cdef bint has_nested_risk_sets
    cdef TimeStep* steps
    cdef Py_ssize_t n_steps
    # The censored rows of step k accumulate in slot 2k, and its events in slot 2k + 1. This avoids
    # short loops over each step's rows, whose branches would be mispredicted.
    cdef int32_t[::1] slots
    cdef double[::1] risks, slot_sums, event_weights, row_buffer

    cdef double set_references(self, const double* f, double* relative) noexcept nogil
    cdef void sum_risk_sets(self, const double* values) noexcept nogil
    cdef void sum_steps_at_risk(self, double* out) noexcept nogil
    cdef double sum_denominators(self) noexcept nogil
    cdef void compute_terms(self, const double* h, HessianTerm* terms) noexcept nogil
    cdef void sum_weighted_scores(self, const double* scores) noexcept nogil
    cdef void subtract_means(self, const double* scores, double* out) noexcept nogil
