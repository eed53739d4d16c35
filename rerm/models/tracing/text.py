"""Splitting a model of documents into the counting of words, and a model of the counts."""

from typing import Any

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer, TfidfVectorizer
from sklearn.preprocessing import Binarizer

from rerm.models.wrappers import require_no_overrides


def word_counter(vectorizer: Any) -> Any:
    """Return a vectoriser that gives this one's words their plain counts."""
    require_no_overrides(vectorizer)
    words = vectorizer.get_feature_names_out().tolist()
    kind = vectorizer.dtype if np.dtype(vectorizer.dtype).kind == "f" else np.int64
    return CountVectorizer(analyzer=vectorizer.build_analyzer(), vocabulary=words, dtype=kind)


def after_counting(vectorizer: Any) -> list[Any]:
    """Return the steps that make a vectoriser's outputs of the plain counts."""
    steps = [Binarizer()] if vectorizer.binary else []
    if isinstance(vectorizer, TfidfVectorizer):
        options = {name: getattr(vectorizer, name) for name in TfidfTransformer().get_params()}
        weighting = TfidfTransformer(**options).fit(np.ones((1, len(vectorizer.vocabulary_))))
        if vectorizer.use_idf:
            weighting.idf_ = vectorizer.idf_
        steps.append(weighting)
    return steps
