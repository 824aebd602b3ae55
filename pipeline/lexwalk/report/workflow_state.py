"""The state that a workflow stores in its run. The field names are the manifest's keys."""

from dataclasses import asdict, dataclass, field
from typing import Self

from lexwalk.store.directory import Manifest
from lexwalk.store.run import Run


@dataclass(frozen=True)
class ReportOptions:
    title: str = ""
    data: list[str] = field(default_factory=list)
    compare: list[list[str]] = field(default_factory=list)  # Pairs of model names.
    # Scores by model name, then by test label.
    published: dict[str, dict[str, float]] = field(default_factory=dict)
    published_source: str = ""
    clusters: int = 50
    mapped: str = ""  # The model whose words are clustered.


@dataclass
class WorkflowState:
    brief: ReportOptions = field(default_factory=ReportOptions)
    models: list[str] = field(default_factory=list)  # Names, in the last workflow file's order.
    pending: list[str] = field(default_factory=list)  # The `models` that are not trained yet.
    # The workflow name and the vectors stage of each model that any workflow trained.
    made: dict[str, list[str]] = field(default_factory=dict)

    @classmethod
    def read(cls, run: Run) -> Self:
        manifest = dict((run.root / "workflow").read_manifest() or {})
        return cls(ReportOptions(**manifest.pop("brief", {})), **manifest)

    def write(self, run: Run) -> None:
        (run.root / "workflow").write_manifest(asdict(self))

    def get_creator(self, name: str, record: Manifest) -> str | None:
        """The workflow that trained model `name`, or None if `train` has replaced the model."""
        workflow, vectors = self.made.get(name, ("", ""))
        return workflow if vectors == record["vectors"] else None
