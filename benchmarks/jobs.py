"""The commands of Lexwalk and of its peer in each job. To add a benchmark, extend `JOBS`."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.measure import LEXWALK, Command

RUN_DIRECTORY = "run"
VOCABULARY_FILE = "vocab.txt"
COUNTS_FILE = "counts.bin"
VECTORS_FILE = "vectors.w2v"
FASTTEXT_FILE = "model.bin"
LEXVEC_RECORD_BYTES = 12
GLOVE_EPOCHS = 5


@dataclass(frozen=True)
class Inputs:
    """The corpus, and the peers' programs and options."""

    corpus: list[Path]
    single_file: Path
    glove: Path | None
    lexvec: Path | None
    thread_count: int
    n_iter: str


Step = Command | Callable[[Path], None]
"""A timed command, or an untimed function of the output directory."""


@dataclass(frozen=True)
class Tool:
    """The steps with which one program performs a job."""

    name: str
    list_steps: Callable[[Inputs], list[Step]]
    output: str
    """The name of its output file or directory."""
    required_option: str | None = None
    """The CLI option that specifies the path of its executables."""


@dataclass(frozen=True)
class Job:
    lexwalk: tuple[Tool, ...]
    peer: Tool | None = None
    is_count_only: bool = False


def _create_lexwalk_tool(name: str, command_line: str) -> Tool:
    subcommand, *settings = command_line.split()

    def list_steps(inputs: Inputs) -> list[Step]:
        arguments = [*LEXWALK, subcommand, *map(str, inputs.corpus), "-o", RUN_DIRECTORY]
        return [Command([*arguments, "--tokenizer", "whitespace", "--min-count", "10", *settings])]

    return Tool(f"lexwalk {name}", list_steps, RUN_DIRECTORY)


def _create_training_tool(method: str, settings: str) -> Tool:
    return _create_lexwalk_tool(method, f"train --method {method} {settings}")


def _create_script_command(name: str, *arguments: str) -> Command:
    return Command([sys.executable, "-m", f"benchmarks.peers.{name}", *arguments])


def _create_glove_command(
    inputs: Inputs, command_line: str, stdin: Path | None = None, stdout: str | None = None
) -> Command:
    name, *flags = command_line.split()
    return Command([f"{inputs.glove}{os.sep}{name}", *flags], stdin, stdout)


def _list_glove_counting_steps(
    inputs: Inputs, vocabulary_flags: str = "", window_flags: str = "-distance-weighting 0"
) -> list[Step]:
    vocabulary_command = f"vocab_count -min-count 10 {vocabulary_flags}"
    count_command = f"cooccur -vocab-file {VOCABULARY_FILE} -window-size 10 {window_flags}"
    return [
        _create_glove_command(inputs, vocabulary_command, inputs.single_file, VOCABULARY_FILE),
        _create_glove_command(inputs, count_command, inputs.single_file, COUNTS_FILE),
    ]


def _list_dense_walk_steps(inputs: Inputs) -> list[Step]:
    counting_steps = _list_glove_counting_steps(inputs, "-max-vocab 20000")
    return [
        *counting_steps,
        _create_script_command("dense_walk", VOCABULARY_FILE, COUNTS_FILE, VECTORS_FILE),
    ]


def _list_sparse_ppmi_steps(inputs: Inputs) -> list[Step]:
    return [
        _create_script_command(
            "sparse_ppmi", str(inputs.single_file), VECTORS_FILE, "--n-iter", inputs.n_iter
        )
    ]


def _list_glove_steps(inputs: Inputs) -> list[Step]:
    training_flags = (
        f"-input-file shuffled.bin -vocab-file {VOCABULARY_FILE} -save-file vectors "
        f"-vector-size 300 -iter {GLOVE_EPOCHS} -x-max 100 -eta 0.05 -model 2 "
        f"-threads {inputs.thread_count}"
    )
    return [
        *_list_glove_counting_steps(inputs, window_flags=""),
        _create_glove_command(inputs, "shuffle", Path(COUNTS_FILE), "shuffled.bin"),
        _create_glove_command(inputs, f"glove {training_flags}"),
    ]


def _list_skip_gram_steps(inputs: Inputs) -> list[Step]:
    return [
        _create_script_command(
            "skip_gram", str(inputs.single_file), VECTORS_FILE, str(inputs.thread_count)
        )
    ]


def _list_fasttext_steps(inputs: Inputs) -> list[Step]:
    arguments = str(inputs.single_file), FASTTEXT_FILE, str(inputs.thread_count)
    return [_create_script_command("fast_text", *arguments)]


def _create_lexvec_command(inputs: Inputs, subcommand: str) -> Command:
    flags = (
        f"-minfreq 10 -minn 0 -subsample 1e-4 -threads {inputs.thread_count} "
        f"-vocab {VOCABULARY_FILE} -coocpath {COUNTS_FILE} -cooctotalspath totals.txt "
        f"-output {VECTORS_FILE}"
    )
    return Command(
        [str(inputs.lexvec), subcommand, "-corpus", str(inputs.single_file), *flags.split()]
    )


def _list_lexvec_steps(inputs: Inputs) -> list[Step]:
    return [_create_lexvec_command(inputs, "vocab"), _create_lexvec_command(inputs, "train")]


def _list_lexvec_external_steps(inputs: Inputs) -> list[Step]:
    def truncate_counts(directory: Path) -> None:
        # The last thread of `trainem` skips its records unless the records divide evenly.
        file_bytes = (directory / COUNTS_FILE).stat().st_size
        os.truncate(
            directory / COUNTS_FILE,
            file_bytes - file_bytes % (LEXVEC_RECORD_BYTES * inputs.thread_count),
        )

    return [
        _create_lexvec_command(inputs, "vocab"),
        _create_lexvec_command(inputs, "cooc"),
        truncate_counts,
        _create_lexvec_command(inputs, "trainem"),
    ]


_PPMI_FLAGS = "--window 5 --weighting flat --subsample 1e-4 --smoothing 0.75 --eigen-weight 0.5"

JOBS = {
    "count": Job(
        (_create_lexwalk_tool("count", "count --window 10"),),
        Tool("GloVe", _list_glove_counting_steps, COUNTS_FILE, required_option="glove"),
        is_count_only=True,
    ),
    "walk": Job(
        (_create_training_tool("walk", "--max-vocab 20000 --memory 2GB --eigen-weight 0"),),
        Tool("dense recipe", _list_dense_walk_steps, VECTORS_FILE, required_option="glove"),
    ),
    "ppmi-svd": Job(
        (_create_training_tool("ppmi-svd", f"{_PPMI_FLAGS} --vectors w"),),
        Tool("SciPy and scikit-learn", _list_sparse_ppmi_steps, VECTORS_FILE),
    ),
    "spectral": Job(
        tuple(
            _create_training_tool(method, "--memory 2GB")
            for method in ("walk", "pmi-svd", "ppmi-svd")
        )
    ),
    "lexvec": Job(
        (
            _create_training_tool("lexvec", "--subsample 1e-4"),
            _create_training_tool("lexvec-si", "--subsample 1e-4"),
        ),
        Tool("Go LexVec", _list_lexvec_steps, VECTORS_FILE, required_option="lexvec"),
    ),
    "lexvec-si": Job(
        (_create_training_tool("lexvec-si", "--subsample 1e-4"),),
        Tool(
            "Go LexVec trainem", _list_lexvec_external_steps, VECTORS_FILE, required_option="lexvec"
        ),
    ),
    "glove": Job(
        (_create_training_tool("glove", f"--epochs {GLOVE_EPOCHS}"),),
        Tool("GloVe", _list_glove_steps, "vectors.txt", required_option="glove"),
    ),
    "others": Job(
        (
            _create_training_tool("lexvec-mi", "--subsample 1e-4"),
            _create_training_tool("glove", ""),
            _create_training_tool("squared-norm", ""),
        )
    ),
    "default": Job(
        (_create_lexwalk_tool("default", "train"),),
        Tool("gensim skip-gram", _list_skip_gram_steps, VECTORS_FILE),
    ),
    "fasttext": Job(
        (_create_lexwalk_tool("default", "train"),),
        Tool("gensim fastText", _list_fasttext_steps, FASTTEXT_FILE),
    ),
    "sgns": Job(
        (_create_training_tool("sgns", ""), _create_lexwalk_tool("default", "train")),
        Tool("gensim skip-gram", _list_skip_gram_steps, VECTORS_FILE),
    ),
}
