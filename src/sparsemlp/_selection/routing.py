"""What an estimator with a `cv` parameter needs to pass metadata to its splitter."""

from collections.abc import Mapping
from typing import Any, ClassVar

from sklearn import get_config
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

from sparsemlp._data.dataset import Dataset
from sparsemlp._selection.folds import (
    DEFAULT_N_FOLDS,
    Folds,
    SplitterArguments,
    build_folds,
    is_automatic,
)


class FoldsMixin:
    """Goes to the left of `BaseEstimator`, in a class whose `fit` takes `groups` and `**params`."""

    # Automatic folds always use groups, so they need no request.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}

    cv: Any

    def get_metadata_routing(self) -> MetadataRouter:
        """Return the router that passes metadata from `fit` to the splitter's `split`."""
        router = MetadataRouter(owner=self).add_self_request(self)
        if hasattr(self.cv, "split") and not is_automatic(self.cv):
            router.add(
                splitter=self.cv, method_mapping=MethodMapping().add(caller="fit", callee="split")
            )
        return router

    def _build_folds(
        self,
        data: Dataset,
        X: Any,
        y: Any,
        groups: Any,
        params: Mapping[str, Any],
        default_n_folds: int = DEFAULT_N_FOLDS,
    ) -> Folds:
        """Return the folds of `data`, which was read from the other arguments of `fit`."""
        metadata = {"groups": groups}
        if params:
            if not get_config()["enable_metadata_routing"]:
                raise TypeError(
                    f"{type(self).__name__}.fit got unexpected arguments {sorted(params)}. To pass "
                    "them to the splitter, call sklearn.set_config(enable_metadata_routing=True)."
                )
            routed = process_routing(self, "fit", **params)
            if "splitter" in routed:
                metadata |= routed.splitter.split

        return build_folds(
            data.rows,
            self.cv,
            default_n_folds,
            is_classification=data.classes is not None,
            time_index=data.time_index,
            splitter_arguments=SplitterArguments(X, y, metadata),
        )
