"""Generation: each pass decodes every live sequence, and prefills the next prompts."""

from collections.abc import Iterator, Sequence

from lm_eval.inference.architectures import is_hybrid
from lm_eval.inference.jobs import GenerationJob, Indices
from lm_eval.inference.memory import Limits
from lm_eval.inference.network import Network
from lm_eval.inference.pages import pages_for
from lm_eval.inference.runner import ModelRunner, Setup
from lm_eval.inference.sampling import NO_TOKEN, Sampler
from lm_eval.inference.scheduler import Scheduler
from lm_eval.inference.transfer import Downloads


def decode(
    network: Network, setup: Setup, jobs: Sequence[GenerationJob], limits: Limits
) -> Iterator[tuple[GenerationJob, None]]:
    """Yield jobs as they finish, but not those that met NaN. Each goes on from where it is."""
    while jobs:
        by_memory = limits.cache_bytes // 2 // max(setup.bytes_per_seat, 1)
        seats = max(min(len(jobs), limits.sequences, by_memory), 1)
        pool_bytes = limits.cache_bytes - seats * setup.bytes_per_seat
        pages = pool_bytes // setup.bytes_per_page(network.dtype)
        pages = min(pages, pages_for(limits.cache_tokens))
        scheduler = Scheduler(jobs, pages=pages, seats=seats, recurrent=is_hybrid(network.model))
        # Replacing the last runner frees its pool, and a new one allocates in its first pass.
        runner = ModelRunner(network, setup, scheduler.table, seats)
        for job in run(scheduler, runner, Sampler(seats), limits):
            yield job, None
        jobs = [job for job in scheduler.outgrown if job.finish_reason is None]


def run(
    scheduler: Scheduler, runner: ModelRunner, sampler: Sampler, limits: Limits
) -> Iterator[GenerationJob]:
    """With a pass ahead, a stop is seen one pass late, and that pass's token is dropped."""
    downloads: Downloads[Indices] = Downloads()
    ended: set[int] = set()
    while (step := scheduler.next_step(limits.chunk)) or downloads:
        if step:
            logits = runner.logits(step.batch, step.rows)
            jobs = [scheduler.jobs[rank] for rank in step.ranks.tolist()]
            newcomers = len(step.batch.seated)
            picked = sampler.pick(logits, jobs, step.seats, step.steps, newcomers)
            runner.remember(step.seats, picked)
            downloads.start(step.ranks, picked)
            del logits
        for ranks, tokens in downloads.collect(leave=limits.passes_ahead if step else 0):
            ending = []
            for rank, token in zip(ranks.tolist(), tokens.tolist(), strict=True):
                if rank in ended:
                    continue
                job = scheduler.jobs[rank]
                if token != NO_TOKEN:
                    job.add(token)
                    if job.finish_reason is None:
                        continue
                    yield job
                ending.append(rank)
            ended.update(ending)
            scheduler.finish(ending)
