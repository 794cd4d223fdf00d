"""Where a fit says how far it has come. Nobody listens by default."""

from contextvars import ContextVar


class Callbacks:
    """Hears of a fit's progress."""

    wants_chunks = False

    def phase(self, name: str) -> None:
        """The fit turns to another part of its work."""

    def remark(self, text: str) -> None:
        """The fit has decided something."""

    def chunks(self, n_pass: int, done: int, total: int) -> None:
        """So many chunks of this pass are done."""

    def objective(self, value: float) -> None:
        """The objective on all the rows, after a step."""


callbacks: ContextVar[Callbacks] = ContextVar("callbacks", default=Callbacks())  # noqa: B039 (it has no state)
