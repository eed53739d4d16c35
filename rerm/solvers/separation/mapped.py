"""A separation problem over a feature map or row data, in the user's own terms."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, final

from rerm.certify.certificate import Certificate
from rerm.data.labels import read_labels
from rerm.data.reading import read_table
from rerm.data.row_data import entries_of
from rerm.data.table import Table
from rerm.data.tensors import flat_rows
from rerm.models.additive_model import AdditiveModel
from rerm.models.lifted_map import FeatureSpace
from rerm.models.linear import LinearModel
from rerm.models.table_encoder import default_feature_map
from rerm.runtime.clock import Clock
from rerm.solvers.separation.results import Solution, Witness


@final
@dataclass(frozen=True)
class MappedRows:
    """Turns what is found among the images φ(U(x)) into models and points of X.

    Attributes
    ----------
    feature_map
        The fitted transformer. It is None if X's own columns are weighed, and the threat reads
        row data besides.
    certify
        `certify_model` with all but the model, `tight` and `time_limit` filled in.
    """

    space: FeatureSpace
    feature_map: Any
    certify: Callable[..., Certificate]

    @classmethod
    def read(
        cls, X: Any, y: Any, feature_map: Any, row_data: Any, certify: Callable[..., Certificate]
    ) -> "MappedRows | None":
        """Fit any feature map, and encode the rows. Plain numeric rows need neither."""
        feature_map = default_feature_map(X) if feature_map is None else feature_map
        if feature_map is None:
            if not entries_of(row_data):
                return None
            return cls(FeatureSpace.of_columns(read_table(X), row_data), None, certify)
        from rerm.models import feature_maps  # scikit-learn takes a second to import

        flat, image = flat_rows(X)
        labels = read_labels(y, feature_maps.count_rows(flat))
        fitted = feature_maps.fit_feature_map(feature_map, flat, labels)
        outputs = feature_maps.outputs_of(fitted, flat)
        space = feature_maps.read_feature_map(fitted, flat, outputs, row_data)
        return cls(space.with_image(image), fitted, certify)

    @property
    def rows(self) -> Table:
        assert isinstance(self.space.rows, Table)
        return self.space.rows

    def model(self, halfspace: LinearModel) -> LinearModel | AdditiveModel:
        """Return the model of X's rows that applies a halfspace to their images."""
        if self.feature_map is None:
            return halfspace
        from rerm.models.feature_maps import classifier_after  # it imports scikit-learn

        image = self.rows.features.image
        return AdditiveModel(classifier_after(self.feature_map, halfspace, image and image.shape))

    def judge(self, model: Any, clock: Clock, *, tight: bool) -> Certificate:
        return self.certify(model, tight=tight, time_limit=clock.remaining())

    def restored(self, solution: Solution) -> Solution:
        """Name the feature map, and decode the witness, whose points are still encoded."""
        witness = solution.witness and self._decoded(solution.witness)
        return replace(solution, witness=witness, feature_map=self.feature_map)

    def _decoded(self, witness: Witness) -> Witness:
        features, decoder, Z = self.rows.features, self.space.decoder, witness.points
        images = self.space.map.images(Z, witness.rows)
        if self.feature_map is None:
            return replace(witness, points=features.shaped(images))
        if decoder is not None and decoder.has_text:
            Z = decoder.in_container(witness.rows, self.rows.dense(witness.rows), Z)
        elif decoder is not None:
            Z = decoder.numbers(Z)
        return replace(witness, points=features.shaped(Z), images=images)
