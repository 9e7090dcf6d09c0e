"""PyTorch's `DataLoader`, which counts its batches, but works out their number only when it is asked."""

from __future__ import annotations

from frametools.frames.progress.clues import Clues, Progress, from_total
from frametools.frames.progress.iterators import BY_SOURCE, measures
from frametools.frames.progress.lengths import LENGTHS, length
from frametools.frames.values import Unreadable, Value, attempt

_ITERABLE = 1  # This is `_DatasetKind.Iterable`.


@measures(BY_SOURCE, "torch._SingleProcessDataLoaderIter", "torch._MultiProcessingDataLoaderIter")
def _batches(iterator: Value, clues: Clues) -> Progress:
    position, total = iterator.as_a(int, "_num_yielded"), attempt(_total, iterator, clues)
    # A dataset may claim any length, and one that has been passed was false.
    return from_total(position, total if total is not None and total >= position else None)


def _total(iterator: Value, clues: Clues) -> int:
    sampler, indices = iterator.at("_index_sampler"), iterator.get("_sampler_iter")
    is_batched = sampler.cls.key == "torch.BatchSampler"
    if iterator.as_a(int, "_dataset_kind") == _ITERABLE:
        if iterator.as_a(int, "_num_workers") > 1:
            raise Unreadable("each worker makes its own batches, of all the items or of its share")
        count = length(iterator.at("_dataset"), clues)
    elif (found := attempt(length, sampler, clues)) is not None:
        return found
    elif is_batched:
        count = _learnt_by(sampler.at("sampler"), _local(indices, "sampler_iter", clues), clues)
    else:
        count = _learnt_by(sampler, indices, clues)
    return _in_batches(count, sampler) if is_batched else count


def _learnt_by(sampler: Value, indices: Value | None, clues: Clues) -> int:
    """The dataset's length, from the iterator of a sampler that asked for it when the epoch began."""
    if indices and sampler.cls.key == "torch.SequentialSampler" and indices.cls.key == "range_iterator":
        state = indices.internals()  # The range began at zero, and this may have only what is left of it.
        return int(state["start"] + state["length"])
    if sampler.cls.key == "torch.RandomSampler":
        return _local(indices, "n", clues).as_a(int)
    raise Unreadable("the sampler doesn't keep its length")


def _local(generator: Value | None, name: str, clues: Clues) -> Value:
    is_generator = generator and generator.cls.key == "generator"
    if not (generator and is_generator and clues.program and (frame := clues.program.frame_of(generator))):
        raise Unreadable("the sampler has finished")
    return frame.needed(name)


def _in_batches(count: int, sampler: Value) -> int:
    if (size := sampler.as_a(int, "batch_size")) < 1:
        raise Unreadable("a batch has items")
    return count // size if sampler.as_a(bool, "drop_last") else -(-count // size)


def _random_samples(sampler: Value, clues: Clues) -> int:
    if sampler.cls.key != "torch.RandomSampler":
        raise Unreadable("a subclass may have a `num_samples` of its own")
    given = sampler.get("_num_samples")
    return given.as_a(int) if given else length(sampler.at("data_source"), clues)


LENGTHS["torch.RandomSampler"] = _random_samples
LENGTHS["torch.BatchSampler"] = lambda batches, clues: _in_batches(
    length(batches.at("sampler"), clues), batches
)
LENGTHS["torch.TensorDataset"] = lambda rows, clues: length(
    next(iter(rows.at("tensors").items(1)), None), clues
)
