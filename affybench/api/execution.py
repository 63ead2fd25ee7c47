"""Turn a verb's execution options into the current ``ExecutionConfig``."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from affybench.options.benchmark import ExecutionOptions
from affybench.runtime.config import ExecutionConfig, config_context, get_config
from affybench.runtime.memory import apply_memory_options


@contextmanager
def use_execution_options(options: ExecutionOptions) -> Iterator[ExecutionConfig]:
    """Yield the configuration, which is current in the block. A limit of None is inherited."""
    config = get_config()
    config = replace(
        config,
        job_count=options.jobs or config.job_count,
        scheduler=options.scheduler,
        use_cache=options.cache,
    )
    config = apply_memory_options(config, options.memory, options.scratch)
    with config_context(config):
        yield config
