"""Determines which stored tokens are still valid: an entire stage, or some of its parts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from lexwalk.corpus.files import Corpus
from lexwalk.corpus.spans import Span, plan_spans
from lexwalk.settings.counting import TextSettings
from lexwalk.settings.fields import get_fields
from lexwalk.store.directory import Directory, Manifest
from lexwalk.store.run import Run, compute_fingerprint

if TYPE_CHECKING:
    from lexwalk.corpus.tokens import TokensStage


def get_tokens_name(manifest: Manifest) -> str | None:
    """The name of the tokens stage that a stored stage was built from, or None."""
    if "parents" in manifest:
        return next((name for name in manifest["parents"] if name.startswith("tokens-")), None)
    # A stage that records no parents contains the inputs from which their names were hashed.
    names = manifest["inputs"].keys() & {"corpus", "layout", *get_fields(TextSettings)}
    return f"tokens-{compute_fingerprint({name: manifest['inputs'][name] for name in names})}"


def compute_checksum(spans: Sequence[Span]) -> str:
    return compute_fingerprint([s.file.compute_checksum(s.start, s.stop) for s in spans])


def _hash_metadata(spans: Sequence[Span]) -> str:
    return compute_fingerprint([(span.file.key, span.start, span.stop) for span in spans])


def read_checksums(run: Run, stage_name: str) -> Manifest | None:
    return (run.root / "checksums" / stage_name).read_manifest()


def find_token_count(stage: "TokensStage") -> int | None:
    """The token count, which the run's records retain after its tokens are deleted."""
    run = stage.scope.run
    if token_count := (read_checksums(run, stage.name) or {}).get("tokens"):
        return token_count
    for record in run.models.read_child_manifests().values():
        inputs = record["settings"]["corpus"], TextSettings.from_inputs(record["settings"])
        if inputs == (stage.corpus, stage.settings) and "vocabulary_size" not in record["settings"]:
            return record["tokens"]
    return None


def find_modified_parts(stage: "TokensStage", corpus: Corpus) -> list[str]:
    """The new checksums of parts whose content changed while `CorpusFile.metadata` did not."""
    manifest = read_checksums(stage.scope.run, stage.name)
    if not manifest or not any(file.inode_state for file in corpus.files):
        return []
    groups = plan_spans(corpus.files, stage.settings, stage.scope.layout.chunk_bytes)
    parts = zip(groups, manifest["parts"], strict=False)
    candidates = [(spans, crc) for spans, (key, crc) in parts if _hash_metadata(spans) != key]
    return [new_crc for spans, crc in candidates if (new_crc := compute_checksum(spans)) != crc]


@dataclass(frozen=True)
class PartPlan:
    """A key for each part of a tokens stage, stored before its first task."""

    stage: "TokensStage"
    corpus: Corpus
    groups: list[list[Span]]

    def write_keys(self) -> None:
        """Deletes the parts that the stage stored under other keys."""
        directory, keys = self.stage.directory, self._compute_keys(self.stage.settings)
        for index, key in enumerate(((directory / "plan").read_manifest() or {}).get("keys", [])):
            if keys[index : index + 1] != [key]:
                (directory / index).remove()
        (directory / "plan").write_manifest({"keys": keys, "purpose": self._attempt_id})

    def find_cached_parts(self) -> list[Directory | None]:
        """For each part, another stage's directory for the same bytes, finished or not."""
        settings, plans = self.stage.settings, self._read_other_plans()
        parts = {key: path / i for path, plan in plans for i, key in enumerate(plan["keys"])}
        # A part without bad records is the same when bad records are skipped.
        strict_keys = self._compute_keys(replace(settings, skip_bad_records=False))
        pairs = zip(self._compute_keys(settings), strict_keys, strict=True)
        return [parts.get(key) or parts.get(strict_key) for key, strict_key in pairs]

    def write_checksums(self, checksums: list[str], token_count: int) -> None:
        """Stored outside the stage, since the counts depend on them after `clean` deletes it."""
        parts = list(zip(map(_hash_metadata, self.groups), checksums, strict=True))
        records = self.stage.scope.run.root / "checksums"
        records.write_manifest({})
        (records / self.stage.name).write_manifest({"parts": parts, "tokens": token_count})
        # Delete unfinished stages with the same `_attempt_id`: their parts are obsolete.
        for directory, plan in self._read_other_plans():
            if plan["purpose"] == self._attempt_id and not directory.read_manifest():
                directory.remove()

    @property
    def _attempt_id(self) -> str:
        settings = self.stage.settings
        return compute_fingerprint([self.corpus.corpus_id, settings.tokenizer, settings.sequence])

    def _compute_keys(self, settings: TextSettings) -> list[str]:
        stage, chunk_bytes = self.stage, self.stage.scope.layout.chunk_bytes
        inputs = [stage.version, settings.get_parameters(), self.corpus.tokenizer_hash, chunk_bytes]
        return [compute_fingerprint([inputs, _hash_metadata(spans)]) for spans in self.groups]

    def _read_other_plans(self) -> Iterator[tuple[Directory, Manifest]]:
        """Finished stages are yielded last, so that their parts take precedence."""
        stages = self.stage.scope.run.stages
        directories = [stages / n for n in stages.list_children() if n.startswith("tokens-")]
        for directory in sorted(directories, key=lambda path: bool(path.read_manifest())):
            if directory != self.stage.directory and (plan := (directory / "plan").read_manifest()):
                yield directory, plan
