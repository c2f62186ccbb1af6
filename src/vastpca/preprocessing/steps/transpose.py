"""`--transpose`: the features as the points, and the samples as the dimensions."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from vastpca.options import Options
from vastpca.preprocessing.stage import Stage
from vastpca.preprocessing.step import Step


@dataclass(frozen=True)
class Transpose(Step):
    name, order = "transpose", 80

    @classmethod
    def fit(cls, stage: Stage, options: Options) -> "Transpose | None":
        return cls() if options.transpose else None

    def apply(self, stage: Stage) -> Stage:
        note = "Transposed: the features are the points, and the samples the dimensions."
        stage = replace(stage, transposed=True)
        return stage.with_note(note) if stage.kept is None else stage

    def describe(self, point: str, dimension: str) -> Iterator[str]:
        yield "The features were taken as the points, and the samples as the dimensions."
