"""Show what the library is doing, on standard error."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.text import Text


@contextmanager
def progress(heading: str) -> Iterator[None]:
    """A spinner on a terminal, and a line for each step elsewhere."""
    console, logger = Console(stderr=True), logging.getLogger("lindley")
    with console.status(Text(heading)) as status:

        class Handler(logging.Handler):
            def emit(self, record: logging.LogRecord) -> None:
                line = Text(f"{heading}: {record.getMessage()}")
                if console.is_terminal and record.levelno < logging.WARNING:
                    status.update(line)
                else:
                    console.print(line)

        handler, level = Handler(), logger.level
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
        try:
            yield
        finally:
            logger.removeHandler(handler)
            logger.setLevel(level)
