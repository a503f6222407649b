"""Free text and list-valued columns, as sparse matrices of terms.

A term is a word, a pair of adjacent words, a whole text, or an item of a list. The vocabulary
depends on X alone, so it carries nothing about y into a validation fold.
"""

import ast
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer

from sparsemlp._data.levels import format_level
from sparsemlp._data.scalars import is_list
from sparsemlp._data.table import Factorized
from sparsemlp._data.text_parsing import MISSING_TOKENS, TEXT, normalize_text
from sparsemlp._validation import Array, Matrix

# A term needs this many rows, and as many without it.
MIN_TERM_ROWS = 3
# A column keeps at most this many terms, the most frequent ones.
MAX_TERMS = 50_000
# A term's value is 1, as a level's is. A text with more terms than this is scaled to this squared
# norm, so that long texts do not dominate.
MAX_SQUARED_NORM = 10
MISSING_TERM = "<missing>"
# What replaces a term that the fitted model does not use. No text has this term.
UNUSED_TERM = ""

_extract_ngrams = CountVectorizer(
    lowercase=False, token_pattern=r"\w+", ngram_range=(1, 2)
).build_analyzer()


class TermMatrix(NamedTuple):
    """The terms of a column's distinct values, before a vocabulary is chosen."""

    terms: Mapping[str, int]  # the index of each term's column in `presence`
    presence: Matrix  # CSR, with a row for each distinct value and a last row for a missing one
    value_indices: Array  # each table row's index in `presence`

    @classmethod
    def from_column(cls, column: Factorized, kind: str) -> Self:
        extract_terms = _extract_text_terms if kind == TEXT else _extract_list_terms
        documents = map(extract_terms, [*column.values, None])
        vectorizer = CountVectorizer(analyzer=iter, binary=True, dtype=np.float64)
        presence = sparse.csr_array(vectorizer.fit_transform(documents))
        return cls(vectorizer.vocabulary_, presence, column.codes % presence.shape[0])

    def count_rows(self) -> Counter[str]:
        """Return the number of rows in which each term occurs."""
        value_counts = np.bincount(self.value_indices, minlength=self.presence.shape[0])
        row_counts = (value_counts @ self.presence).astype(int).tolist()
        return Counter({term: row_counts[index] for term, index in self.terms.items()})

    def select_terms(self, vocabulary: Mapping[str, int], n_terms: int) -> Matrix:
        """Return the CSR matrix of the table's rows by the `n_terms` terms of a fitted column.

        A long text is scaled by its count of terms, whether or not the vocabulary has them, so
        that removing unused terms from a model changes no other value.
        """
        presence, term_counts = self.presence, np.diff(self.presence.indptr)
        new_indices = np.full(len(self.terms), -1, np.int32)
        for term in self.terms.keys() & vocabulary.keys():
            new_indices[self.terms[term]] = vocabulary[term]

        columns = new_indices[presence.indices]
        rows = np.repeat(np.arange(len(term_counts), dtype=np.int32), term_counts)[columns >= 0]
        row_values = np.sqrt(MAX_SQUARED_NORM / np.maximum(term_counts, MAX_SQUARED_NORM))
        entries = row_values[rows], (rows, columns[columns >= 0])
        return sparse.csr_array(entries, shape=(len(term_counts), n_terms))[self.value_indices]


def select_useful_terms(row_counts: Array, n_rows: int) -> Array:
    """Return a mask of the terms that get a weight."""
    return np.asarray(np.minimum(row_counts, n_rows - row_counts) >= MIN_TERM_ROWS)


def build_vocabulary(shard_counts: Iterable[Counter[str]], n_rows: int) -> tuple[str, ...]:
    """Return the sorted useful terms, from each shard's `TermMatrix.count_rows`."""
    row_counts, *other_counts = shard_counts
    for counts in other_counts:
        row_counts = row_counts + counts
    terms = np.fromiter(row_counts, object, len(row_counts))
    is_useful = select_useful_terms(np.fromiter(row_counts.values(), int, len(terms)), n_rows)
    by_frequency = sorted(sorted(terms[is_useful]), key=row_counts.__getitem__, reverse=True)
    return tuple(sorted(by_frequency[:MAX_TERMS]))


def _extract_text_terms(value: Any) -> list[str]:
    text = " ".join(map(format_level, value)) if is_list(value) else format_level(value)
    text = normalize_text(text)
    if text in MISSING_TOKENS:
        return [MISSING_TERM]
    # The whole text lets a frequent value have a weight of its own, as a level does.
    return [*_extract_ngrams(text), text]


def _extract_list_terms(value: Any) -> list[str]:
    if isinstance(value, str):
        value = _parse_list(value)
    if not is_list(value):
        return [normalize_text(format_level(value)) or MISSING_TERM]
    return [normalize_text(format_level(item)) or MISSING_TERM for item in value]


def _parse_list(text: str) -> Any:
    """Return the list in a text such as "['a', 'b']", which is how a CSV file holds one."""
    if text[:1] + text[-1:] not in ("[]", "()", "{}"):
        return text
    try:
        # NumPy writes an array without commas.
        return ast.literal_eval(text.replace("' '", "', '"))
    except ValueError, TypeError, SyntaxError, MemoryError, RecursionError:
        return text
