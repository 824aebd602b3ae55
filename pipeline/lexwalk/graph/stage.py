"""`Stage`, the node of the graph that every command traverses."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, fields, is_dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, TypeVar, dataclass_transform

from lexwalk.errors import DamagedStoreError
from lexwalk.execution.context import Context
from lexwalk.execution.layout import Layout
from lexwalk.graph.cost import Cost
from lexwalk.settings.fields import Settings
from lexwalk.store.directory import METADATA_FILE, Directory, Manifest
from lexwalk.store.run import Run, compute_fingerprint

if TYPE_CHECKING:
    from lexwalk.planning.sizes import SizeEstimates

T = TypeVar("T", covariant=True)


class Scope(NamedTuple):
    """The run and the block sizes that all stages of one graph share."""

    run: Run
    layout: Layout


@dataclass_transform(field_specifiers=(field,))
@dataclass(eq=False)
class Stage(ABC, Generic[T]):
    """A pipeline step whose output is stored under a key that covers everything it depends on.

    A subclass is a dataclass. Fields that are stages are its parents, and the others are its
    parameters. Both enter the key, unless declared with `compare=False`.
    """

    kind: ClassVar[str]
    version = 1  # Incremented when the same parameters give another output.
    block_sizes: ClassVar[tuple[str, ...]] = ()  # The `Layout` fields that `build_output` reads.
    unused_settings: ClassVar[tuple[str, ...]] = ()
    # Subdirectories that are deleted once the stage is finished.
    scratch_prefixes: ClassVar[tuple[str, ...]] = ()
    is_quiet: ClassVar[bool] = False  # Whether the progress output omits its reuse.
    is_temporary: ClassVar[bool] = False  # Whether it is deleted once its child is finished.

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        dataclass(cls, eq=False)

    @abstractmethod
    def build_output(self, context: Context, directory: Directory) -> Manifest:
        """Fills `directory`, or resumes doing so. All parents are finished."""

    @abstractmethod
    def open_output(self, directory: Directory, manifest: Manifest) -> T:
        """Must not read the parents, which `clean` may have deleted."""

    def estimate_cost(self, sizes: "SizeEstimates") -> Cost:
        """The default is for a stage that stores nothing, or that `plan` never traverses."""
        return Cost()

    def verify_output(self, context: Context) -> None:
        """Raises DamagedStoreError. Intermediate stages are only checked as they are read."""

    def describe_output(self, manifest: Manifest) -> str | None:
        return None

    def remove_scratch(self, context: Context) -> None:
        if self.scratch_prefixes:
            context.remove_scratch(self.directory, *self.scratch_prefixes)

    @property
    def input_hint(self) -> str | None:
        """Instructions for the user, if this command lacks the input to build the stage."""
        return None

    @cached_property
    def parents(self) -> dict[str, "Stage[Any]"]:
        values = {stage_field.name: getattr(self, stage_field.name) for stage_field in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, Stage)}

    @cached_property
    def parameters(self) -> Manifest:
        """Its parameters and block sizes. Groups of settings are flattened."""
        values = {name: getattr(self.scope.layout, name) for name in self.block_sizes}
        for name in (
            stage_field.name
            for stage_field in fields(self)
            if stage_field.compare and stage_field.name not in self.parents
        ):
            value: Any = getattr(self, name)
            flatten: Any = type(value).get_parameters if isinstance(value, Settings) else asdict
            group = flatten(value) if is_dataclass(value) else {name: value}
            assert not group.keys() & values.keys(), f"{self.kind} repeats a parameter name"
            values |= {key: group[key] for key in group if key not in self.unused_settings}
        return json.loads(json.dumps(values))

    @cached_property
    def key(self) -> str:
        parents = {name: parent.name for name, parent in self._key_parents.items()}
        return f"{self.kind}-{compute_fingerprint([self.version, self.parameters, parents])}"

    @cached_property
    def name(self) -> str:
        """The name of its directory, which is `key` unless `find_stored_names` gives another."""
        stored_names = self.find_stored_names()
        return stored_names[0] if stored_names and self.key not in stored_names else self.key

    def find_stored_names(self) -> list[str]:
        """Equal stages in the run. Tokens and counts outlive the keys of any one release."""
        return []

    def matches_inputs(self, inputs: Mapping[str, Any]) -> bool:
        values = {**inputs["layout"], **inputs}
        is_same_version = values.get(f"{self.kind}_version", 1) == self.version
        return is_same_version and all(
            values.get(name) == value for name, value in self.parameters.items()
        )

    @cached_property
    def inputs(self) -> Manifest:
        """Format 1's flat description. Not a key, since a child's value shadows its parent's."""
        values: Manifest = {"layout": asdict(self.scope.layout)}
        values |= {f"{self.kind}_version": self.version} if self.version > 1 else {}
        for parent in self._key_parents.values():
            values = parent.inputs | values
        parameters = self.parameters.items()
        return values | {
            name: value
            for name, value in parameters
            if name not in self.block_sizes and value is not None
        }

    @cached_property
    def scope(self) -> Scope:
        return next(iter(self.parents.values())).scope

    @property
    def directory(self) -> Directory:
        return self.scope.run.get_stage_directory(self.name)

    def is_finished(self) -> bool:
        return self.directory.read_manifest() is not None

    def load_output(self) -> T:
        if (manifest := self.directory.read_manifest()) is None:
            raise DamagedStoreError(str(self.directory / METADATA_FILE), "is missing")
        return self.open_output(self.directory, manifest)

    @property
    def _key_parents(self) -> dict[str, "Stage[Any]"]:
        names = (stage_field.name for stage_field in fields(self) if stage_field.compare)
        return {name: self.parents[name] for name in names if name in self.parents}


class RootStage(Stage[T]):
    """A stage without parents."""

    root_scope: Scope = field(compare=False)

    @cached_property
    def scope(self) -> Scope:
        return self.root_scope


class View(Stage[T]):
    """A stage that stores nothing: `load_output` combines the outputs of its parents."""

    kind = "view"

    @abstractmethod
    def load_output(self) -> T: ...

    @cached_property
    def name(self) -> str:
        return f"{type(self).__qualname__}-{self.key}"

    def build_output(self, context: Context, directory: Directory) -> Manifest:
        return {}

    def open_output(self, directory: Directory, manifest: Manifest) -> T:
        return self.load_output()

    def is_finished(self) -> bool:
        return False


def list_stages(
    *targets: Stage[Any], is_leaf: Callable[[Stage[Any]], bool] = lambda _: False
) -> list[Stage[Any]]:
    """The stored stages among `targets` and their ancestors, each once, parents first."""
    visited_stages: dict[str, Stage[Any]] = {}

    def visit_stage(stage: Stage[Any]) -> None:
        if stage.name not in visited_stages:
            if isinstance(stage, View) or not is_leaf(stage):
                for parent in stage.parents.values():
                    visit_stage(parent)
            visited_stages[stage.name] = stage

    for target in targets:
        visit_stage(target)
    return [stage for stage in visited_stages.values() if not isinstance(stage, View)]


def list_stored_parents(stage: Stage[Any]) -> list[Stage[Any]]:
    """A view is replaced by its parents."""
    return list_stages(*stage.parents.values(), is_leaf=lambda _: True)
