"""Images of site features: their validation, and the edges of their grids."""

from typing import Any

import numpy as np
from sklearn.utils import check_array

from sparsemlp._validation import Array, check_unmasked

EDGE_FEATURES = ("difference", "concatenate", "none")


def validate_images(X: Any) -> list[Array]:
    """Return finite float64 arrays of shape (height, width, n_features), possibly not copied."""
    images = []
    for index, image in enumerate(_convert_to_arrays("X", X)):
        if image.ndim not in (2, 3) or image.size == 0:
            raise ValueError(
                f"X must hold images of shape (height, width) or (height, width, n_features), but "
                f"image {index} has shape {image.shape}. For a single image, pass [image]."
            )
        image = check_array(image, dtype=np.float64, allow_nd=True, input_name="X")
        images.append(np.atleast_3d(image))
    feature_counts = sorted({image.shape[2] for image in images})
    if len(feature_counts) > 1:
        raise ValueError(
            f"The images of X must have one number of features; they have {feature_counts}."
        )
    return images


def validate_labels(y: Any, images: list[Array]) -> Array:
    """Return the label of every site, by image and then in row-major order."""
    labels = _convert_to_arrays("y", y)
    if len(labels) != len(images):
        raise ValueError(f"X has {len(images)} images, but y has {len(labels)}.")
    for index, (image_labels, image) in enumerate(zip(labels, images, strict=True)):
        if image_labels.shape != image.shape[:2]:
            raise ValueError(
                f"Image {index} has {image.shape[:2]} sites, but its labels have shape "
                f"{image_labels.shape}."
            )
    site_labels = np.concatenate([image_labels.ravel() for image_labels in labels])
    validated: Array = check_array(site_labels, ensure_2d=False, dtype=None, input_name="y")
    return validated


def _convert_to_arrays(name: str, images: Any) -> list[Array]:
    if not (np.iterable(images) and len(image_list := list(images))):
        raise ValueError(f"{name} must be an array or a list of at least one image.")
    for image in image_list:
        check_unmasked(name, image)
    return [np.asarray(image) for image in image_list]


def compute_edge_features(image: Array, edge_feature_type: str) -> tuple[Array, Array]:
    """Return the features of the vertical and of the horizontal edges."""

    def combine(first: Array, second: Array) -> Array:
        if edge_feature_type == "concatenate":
            return np.concatenate([first, second], axis=2)
        return np.abs(first - second) if edge_feature_type == "difference" else first[:, :, :0]

    return combine(image[:-1], image[1:]), combine(image[:, :-1], image[:, 1:])


def build_graph(images: list[Array], edge_feature_type: str) -> tuple[Array, Array, Array]:
    """Return all the sites' features, the two sites of each edge, and the edges' features."""
    edge_nodes: list[Array] = []
    start_index = 0
    for image in images:
        height, width, _ = image.shape
        sites = start_index + np.arange(height * width).reshape(height, width, 1)
        edge_nodes += compute_edge_features(sites, "concatenate")
        start_index += height * width
    edges = [grid for image in images for grid in compute_edge_features(image, edge_feature_type)]
    return _stack_sites(images), _stack_sites(edge_nodes), _stack_sites(edges)


def _stack_sites(grids: list[Array]) -> Array:
    return np.concatenate(
        [grid.reshape(grid.shape[0] * grid.shape[1], grid.shape[2]) for grid in grids]
    )
