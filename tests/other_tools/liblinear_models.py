"""Model files that LIBLINEAR wrote, with what it predicts after reading them back."""

from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from tests.models.data import X, labels
from tests.other_tools.storage import Samples

CLASSIFIERS = [f"-s {s}{bias}" for s, bias in product(range(8), ("", " -B 0", " -B 2.5"))]
OTHERS = ["-s 11 -B 1", "-s 12", "-s 13 -B 3", "-s 21"]  # three regressors, and one class
WIDER_ROWS = "1 1:2\n1 1:1 3:-50\n-1 2:4 9:70\n"


def train_and_predict(options, y, rows, libsvm_text=None):
    """Train on the rows, and predict them, or those of a data file if its text is given."""
    from liblinear import liblinearutil

    with TemporaryDirectory() as folder:
        path, data = Path(folder, "model"), Path(folder, "rows")
        liblinearutil.save_model(str(path), liblinearutil.train(y, rows, f"{options} -q"))
        if libsvm_text:
            data.write_text(libsvm_text)
            y, rows = liblinearutil.svm_read_problem(str(data))
        model = liblinearutil.load_model(str(path))
        predicted, _, scores = liblinearutil.predict(y, rows, model, "-q")
        return {"file": path.read_bytes(), "y": y, "predicted": predicted, "scores": scores}


def on_the_table(options, classes):
    y = np.array([7, -2, 4])[np.unique(labels(classes), return_inverse=True)[1]]
    return train_and_predict(options, y, X.copy())


def on_wider_rows(bias):
    return train_and_predict(f"-B {bias}", [1, 1, -1], [{1: 2}, {1: 1, 2: 1}, {2: 3}], WIDER_ROWS)


JOBS = {
    **{f"{o}, {k} classes": partial(on_the_table, o, k) for o, k in product(CLASSIFIERS, (2, 3))},
    **{options: partial(on_the_table, options, 3) for options in [*OTHERS, "-s 0 -B 1"]},
    **{f"wider rows, -B {bias}": partial(on_wider_rows, bias) for bias in (-1, 2)},
}
SAMPLES = Samples("liblinear", "liblinear-official", JOBS)
