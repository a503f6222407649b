"""The compiled core. It computes without the GIL and knows nothing of scikit-learn."""
