"""The exceptions that frametools raises."""

from __future__ import annotations

TYPE_CHECKING = False  # importing typing would slow the first read of a frame
if TYPE_CHECKING:
    from collections.abc import Iterable

    from frametools.location import SourceLocation


class UnsupportedInterpreterError(RuntimeError):
    """The call needs a frame layout or a bytecode dialect that this interpreter doesn't match."""


class UnreadableProcessError(RuntimeError):
    """Another process, or a core file, can't be read. The message is one sentence that names the cause."""


class FrameBusyError(RuntimeError):
    """Another thread may be running the frame, and there is no GIL to hold it still."""


class GraphBreak(Exception):
    """There is no model for what the traced program does next.

    `kind` is a `frametools.BreakKind`, or any short label if the break is a custom tracker's own.
    `context` names the value or operation.
    """

    def __init__(
        self,
        kind: str,
        context: str = "",
        explanation: str = "",
        hints: Iterable[str] = (),
        location: SourceLocation | None = None,
    ) -> None:
        super().__init__(kind)
        self.kind = kind
        self.context = context
        self.explanation = explanation
        self.hints = tuple(hints)
        self.location = location

    def __str__(self) -> str:
        lines = [f"{self.kind}: {self.context}" if self.context else self.kind]
        if self.explanation:
            lines.append(f"  {self.explanation}")
        lines += [f"  Hint: {hint}" for hint in self.hints]
        if self.location is not None:
            lines.append(self.location.format().rstrip("\n"))
        return "\n".join(lines)
