"""Reading the arguments of `fit`, for the networks and the ensembles."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from sparsemlp._base.estimator import Estimator
from sparsemlp._data.dataset import Dataset, read_dataset
from sparsemlp._data.encoder import Encoder
from sparsemlp._families import build_family
from sparsemlp._network.problem import NetworkProblem, check_network_memory, read_validation_data
from sparsemlp._parameters import check_count, resolve_seed
from sparsemlp._selection.folds import is_automatic
from sparsemlp._selection.routing import FoldsMixin

# Encodes the data. Call it where the rows are, through `Shards.run_on_worker`.
type ProblemBuilder = Callable[[], NetworkProblem]


class FitArgumentsMixin(FoldsMixin, Estimator):
    random_state: Any

    def _read_fit_arguments(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        offset: Any,
        groups: Any,
        X_val: Any,
        y_val: Any,
        params: Mapping[str, Any],
        encoder: Encoder | None = None,
        in_memory: bool = False,
    ) -> tuple[Dataset, ProblemBuilder]:
        """Return the data as they were read, and their problem. A warm start has an `encoder`."""
        parameters = self.get_params(deep=False)
        schema = None if encoder is None else encoder.schema
        read_options = self._make_read_options(parameters, schema=schema, in_memory=in_memory)
        data = read_dataset(X, y, sample_weight, offset, read_options, groups)
        family = build_family(self._losses[parameters["loss"]], parameters, data)
        check_network_memory(data)
        validation_data = read_validation_data(X_val, y_val, data, read_options)

        cv: Any = "auto" if self.cv is None else self.cv
        if params or not is_automatic(cv):
            if not data.in_memory:
                raise ValueError(
                    "A splitter or a list of splits needs X in memory, not in a large file or on "
                    "Dask. Set cv to 'auto' or a count, or pass X_val and y_val."
                )
            cv = self._build_folds(data, X, y, groups, params)
        elif cv != "auto":
            check_count("cv, unless it is 'auto', a splitter or a list of splits,", cv, 2)

        seed = resolve_seed(self.random_state)
        arguments = data, family, parameters, seed, cv, validation_data, encoder
        return data, partial(NetworkProblem.from_dataset, *arguments)
