"""A fit's steps adapted to new data, which may have had some of them already."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from vastpca.collection.scales import check_same_scale, refuse_second_log
from vastpca.errors import InputError
from vastpca.preprocessing import Preprocessing
from vastpca.preprocessing.step import Step
from vastpca.preprocessing.steps.components import RemoveComponents
from vastpca.preprocessing.steps.imputation import Imputation
from vastpca.preprocessing.steps.log import Log
from vastpca.preprocessing.steps.quantile import Quantile
from vastpca.store.record import Record
from vastpca.workflows.job import Job
from vastpca.workflows.preprocess import scales_of, written_by_vastpca


def with_missing(preprocessing: Preprocessing, record: Record, missing: str) -> Preprocessing:
    """With this way of treating missing values in place of the fit's."""
    preprocessing = preprocessing.with_step(replace(preprocessing.standardize, missing=missing))
    if missing != "lowrank":
        return preprocessing.only(lambda step: not isinstance(step, Imputation))
    return preprocessing.with_step(preprocessing.find(Imputation) or Imputation.implied(record))


def on_scale(job: Job, preprocessing: Preprocessing, log: str | None) -> Preprocessing:
    """Without the steps that this data has had already, and with the log that it needs."""
    if log == "none":
        preprocessing = preprocessing.without(lambda step: step.sets_scale)
    # Quantile normalisation keeps only the ranks, so the data's own scale does not matter.
    by_rank = any(each.find(Quantile) for each in preprocessing.chain)
    if preprocessing.earlier:
        is_needless = _needless(job, preprocessing, is_told=bool(log or by_rank))
        preprocessing = replace(preprocessing, earlier=preprocessing.earlier.without(is_needless))
    if by_rank:
        return preprocessing
    # The log belongs to the sequence that had one, and a file's own setting needs a step too.
    logging = next((each for each in preprocessing.chain if each.find(Log)), preprocessing)
    fitted = logging.find(Log) or Log(None, [])
    step = fitted if log in (None, "none") else replace(fitted, log=log)
    refuse_second_log(job.dataset, step.log)
    scaling = (each for each in preprocessing.chain if any(s.sets_scale for s in each.steps))
    first = next(scaling, preprocessing)
    if log is None and not job.dataset.parts[0].log and first.value_scales:
        scales = scales_of(job, "", step.log if first is logging else None)
        check_same_scale(job.dataset.parts[0].name, scales, first.value_scales)
    return preprocessing.replacing(logging, logging.with_step(step))


def _needless(job: Job, preprocessing: Preprocessing, is_told: bool) -> Callable[[Step], bool]:
    """Which steps of `convert` and `correct` this data can do without."""
    had = [step for each in written_by_vastpca(job) for link in each.chain for step in link.steps]
    done = {step.name for step in had if step.sets_scale or isinstance(step, RemoveComponents)}
    corrected = any(step.corrects for step in had)
    earlier = (step for link in preprocessing.chain[:-1] for step in link.steps)
    only_ranks = preprocessing.find(Quantile) and not any(step.needs_pass for step in earlier)
    scaled = bool(only_ranks) or (not is_told and _was_logged(job, preprocessing))
    return lambda step: (
        step.name in done or (step.corrects and corrected) or (step.sets_scale and scaled)
    )


def _was_logged(job: Job, preprocessing: Preprocessing) -> bool:
    """Whether the data looks like what `convert` wrote, and not like what it read."""
    logging = next((each for each in preprocessing.chain[:-1] if each.find(Log)), None)
    if logging is None or job.dataset.parts[0].log:
        return False
    if job.dataset.logged:
        return True
    scales = scales_of(job, "", None)[0]

    def resembles(sequence: Preprocessing) -> bool:
        with suppress(InputError):
            check_same_scale("", [scales, None], sequence.value_scales)
            return True
        return False

    return resembles(preprocessing) and not (logging.value_scales and resembles(logging))
