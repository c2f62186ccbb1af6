"""`--where-features`: the features that meet a condition."""

from vastpca.options import Options
from vastpca.preprocessing.quality import is_measured, selected
from vastpca.preprocessing.stage import Stage
from vastpca.preprocessing.steps.selection import Selection


class WhereFeatures(Selection):
    """It comes before normalising, so totals run over the features that it keeps."""

    name, order = "where_features", 10

    @classmethod
    def fit(cls, stage: Stage, options: Options) -> Selection | None:
        if (expression := options.where_features) is None:
            return None
        keep, notes = selected(stage, expression, "features")
        return cls.of(stage, keep, f"Features were kept where {expression}.", *notes)

    @classmethod
    def preview(cls, stage: Stage, options: Options) -> tuple[Stage, int]:
        if is_measured(options.where_features, stage.base.feature_sheet):
            return stage, 1
        return super().preview(stage, options)

    @property
    def rule(self) -> str:
        return self.sentence.removeprefix("Features were kept where ").removesuffix(".")
