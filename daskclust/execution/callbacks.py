"""Where a fit says how far it has come. Nobody listens by default."""

from contextvars import ContextVar


class Callbacks:
    """A listener to a fit's progress. This one ignores everything."""

    # Following the chunks of a pass costs a little, so it is done only for a listener that asks.
    wants_chunks = False

    def phase(self, name: str) -> None:
        """The fit turns to another part of its work."""

    def remark(self, text: str) -> None:
        """The fit has decided something."""

    def chunks(self, n_pass: int, done: int, total: int) -> None:
        """So many chunks of this pass are done."""

    def objective(self, value: float) -> None:
        """A step has ended with this objective on all the rows."""


_NOBODY = Callbacks()

callbacks: ContextVar[Callbacks] = ContextVar("callbacks", default=_NOBODY)
