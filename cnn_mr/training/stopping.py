"""When a run ends."""

from typing import Literal

from cnn_mr.checkpoints.checkpoint import Checkpoint, StopReason
from cnn_mr.descriptions import Count, Description, NonNegative


class Stop(Description):
    """`iterations` and `patience` are `auto` until the method is known."""

    iterations: Count | Literal["auto"] = "auto"
    target_loss: NonNegative | None = None
    patience: Count | Literal["auto"] | None = "auto"

    @property
    def limit(self) -> int:
        assert self.iterations != "auto", "a run's recipe is resolved"
        return self.iterations

    def reason(self, checkpoint: Checkpoint) -> StopReason | None:
        """Depends on the checkpoint alone, so a resumed run stops where an unbroken one would."""
        metadata = checkpoint.metadata
        if not metadata.iteration:
            return None
        if self.target_loss is not None and metadata.history[-1].loss <= self.target_loss:
            return "target_loss"
        if metadata.iteration >= self.limit:
            return "iterations"
        best = checkpoint.best_iteration(since=metadata.extended_at)
        # The latest checkpoint has yet to be validated, and does not count.
        if isinstance(self.patience, int) and best is not None and metadata.iteration - 1 - best >= self.patience:
            return "plateau"
        return None

    def explain(self, reason: StopReason) -> str:
        return {
            "target_loss": f"the loss reached the target of {self.target_loss}",
            "plateau": f"validation reached a plateau (no better for {self.patience} iterations)",
            "iterations": f"the iteration limit of {self.iterations} was reached",
        }[reason]
