"""Reading throughput per format and script, and peak memory on worst-case corpora.

python -m benchmarks.reading speed wiki-00.txt.xz
python -m benchmarks.reading readers wiki-00.txt.xz
python -m benchmarks.reading limits wiki-00.txt.xz
python -m benchmarks.reading distinct
"""

import argparse
import csv
import gzip
import io
import json
import logging
import lzma
import math
import os
import resource
import sys
import tarfile
import tempfile
import textwrap
import time
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet

import lexwalk
from benchmarks.measure import LOG_FILE, BenchmarkError, Command, measure_command
from lexwalk.corpus.chunk_writer import SpanTokenizer
from lexwalk.corpus.diagnostics import ReadDiagnostics
from lexwalk.corpus.iterables import open_corpus
from lexwalk.corpus.spans import plan_spans
from lexwalk.corpus.tokens import TokensStage
from lexwalk.execution.cluster import ClusterOptions
from lexwalk.execution.context import open_context
from lexwalk.execution.layout import Layout
from lexwalk.graph.builder import Builder
from lexwalk.graph.stage import Scope
from lexwalk.settings.counting import TextSettings
from lexwalk.store.run import Run

MB = 10**6
LINES_PER_RECORD = 10
MAX_OPEN_FILES = 256
LATIN = "abcdefghijklmnopqrstuvwxyz"
ALPHABETS = {
    "Cyrillic": "абцдефгхийклмнопярстувшжыз",
    "Greek": "αβψδεφγηιξκλμνοπθρστυωςχϊζ",
    "Devanagari": "ाबचदेफगहिजकलमनोपखरसतुवभषयझ",
}
CHINESE_WORDS = (
    "的 了 在 是 和 我们 他们 一个 这个 没有 可以 中国 城市 历史 发展 经济 文化 社会 研究 大学 "
    "学生 老师 政府 国家 世界 时间 问题 工作 生活 技术 公司 市场 河流 小船 安静 经过 开始 成为 "
    "认为 使用 包括 位于 建立 重要 主要 不同 许多 已经 但是 因为 所以 人口 地区 铁路 音乐 电影 "
    "语言 科学 图书馆 计算机 博物馆 运动员 ， ， ， ， 。 。"
)
TEXT_SETTINGS = TextSettings()
LIST_SETTINGS = TextSettings(tokenizer="whitespace", list_items="tokens", sequence="line")


def measure_cpu_seconds(function: Callable[[], object]) -> float:
    start_time = time.process_time()
    function()
    return time.process_time() - start_time


def tokenize_file(path: Path, settings: TextSettings = TEXT_SETTINGS) -> None:
    """Run the tasks of the tokens stage on one core, without storing the ids."""
    tokenizer = SpanTokenizer(settings, "", Layout().chunk_bytes, 2**30)
    for spans in plan_spans(open_corpus(path, settings).files, settings, tokenizer.chunk_bytes):
        for chunk in (reader := tokenizer.open_reader(spans)):
            tokenizer.tokenize_chunk(chunk, reader, ReadDiagnostics())


def measure_stage_seconds(path: Path) -> float:
    """Time the tokens stage on one thread, including checksums and writes."""
    with (
        tempfile.TemporaryDirectory() as run,
        open_context(Run(run), ClusterOptions(workers=1), progress=False) as context,
    ):
        context.cluster.client.wait_for_workers(1)

        def build_tokens() -> None:
            scope = Scope(context.run, context.layout)
            Builder(context).build(
                TokensStage.from_corpus(scope, open_corpus(path, TEXT_SETTINGS), TEXT_SETTINGS)
            )

        return measure_cpu_seconds(build_tokens)


def tokenize_with_gensim(path: Path) -> None:
    from gensim.utils import simple_preprocess

    with path.open(encoding="utf-8") as lines:
        for line in lines:
            simple_preprocess(line)


def convert_to_ideographs(text: str) -> str:
    """One or two characters for each word, with no spaces, and punctuation as in Chinese."""
    ideographs: dict[str, str] = {}

    def encode_word(word: str) -> str:
        if word not in ideographs:
            rank = len(ideographs)
            suffix = chr(0x4E00 + rank // 5000) if rank >= 500 else ""
            ideographs[word] = chr(0x4E00 + rank % 5000) + suffix
        return ideographs[word] + {",": "，", ".": "。"}.get(word[-1], "")

    return "\n".join("".join(map(encode_word, line.split())) for line in text.split("\n"))


def save_variants(text: str, directory: Path) -> dict[str, Path]:
    lines = text.splitlines()
    starts = range(0, len(lines), LINES_PER_RECORD)
    records = ["\n".join(lines[start : start + LINES_PER_RECORD]) for start in starts]
    paths = {"plain text": directory / "text.txt"}
    paths["plain text"].write_text(text, "utf-8")
    for label, texts in (("ten lines", records), ("one line", lines)):
        rows = [
            {"id": i, "url": f"https://example.org/{i}", "text": t} for i, t in enumerate(texts)
        ]
        path = paths[f"JSON Lines, {label} per record"] = directory / f"{label}.jsonl"
        path.write_text("".join(json.dumps(row) + "\n" for row in rows), "utf-8")
        path = paths[f"Parquet, {label} per record"] = directory / f"{label}.parquet"
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path, row_group_size=1000)
    paths["CSV, ten lines per record"] = directory / "text.csv"
    with (directory / "text.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("id", "text"), *enumerate(records)])
    for script, letters in ALPHABETS.items():
        table = str.maketrans(
            LATIN + LATIN.upper(), letters + "".join(c.upper()[0] for c in letters)
        )
        paths[script] = directory / f"{script}.txt"
        paths[script].write_text(text.translate(table), "utf-8")
    paths["Ideographs"] = directory / "ideographs.txt"
    paths["Ideographs"].write_text(convert_to_ideographs(text), "utf-8")
    return paths


def measure_speed(text: str, directory: Path, repeat_count: int) -> None:
    paths = save_variants(text, directory)
    logging.getLogger("lexwalk").setLevel(logging.ERROR)  # A few runs of ideographs are too long.
    task_seconds, stage_seconds = dict.fromkeys(paths, math.inf), dict.fromkeys(paths, math.inf)
    for _ in range(repeat_count):
        for name, path in paths.items():
            task_seconds[name] = min(
                task_seconds[name], measure_cpu_seconds(partial(tokenize_file, path))
            )
            stage_seconds[name] = min(stage_seconds[name], measure_stage_seconds(path))
    plain_path = paths["plain text"]
    print("| Input | MB of text | Tokenizing, MB/s | Time ÷ plain | Stage, MB/s | Time ÷ plain |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, path in paths.items():
        megabytes = (path if path.suffix == ".txt" else plain_path).stat().st_size / MB
        cells = [name, f"{megabytes:.0f}"]
        for seconds in (task_seconds, stage_seconds):
            plain_speed = plain_path.stat().st_size / MB / seconds["plain text"]
            cells += [
                f"{megabytes / seconds[name]:.0f}",
                f"{plain_speed * seconds[name] / megabytes:.2f}",
            ]
        print(f"| {' | '.join(cells)} |")
    gensim_seconds = measure_cpu_seconds(partial(tokenize_with_gensim, plain_path))
    megabytes, ratio = plain_path.stat().st_size / MB, gensim_seconds / task_seconds["plain text"]
    rate = megabytes / gensim_seconds
    print(f"| gensim's `simple_preprocess` | {megabytes:.0f} | {rate:.1f} | {ratio:.1f} | | |")


def generate_chinese_text(size: int) -> str:
    """Dictionary words in random order, so that nearly every clause is distinct."""
    words = np.random.default_rng(0).choice(CHINESE_WORDS.split(), (size // 600 + 1, 100))
    return "\n".join(map("".join, words.tolist()))


def save_reader_inputs(text: str, directory: Path) -> Iterator[tuple[str, Path, int, TextSettings]]:
    """Yield (label, path, bytes of text, settings) for each input."""
    data, lines = text.encode(), text.splitlines()
    (path := directory / "text.txt").write_bytes(data)
    yield "Plain text", path, len(data), TEXT_SETTINGS
    with zipfile.ZipFile(path := directory / "text.zip", "w", zipfile.ZIP_DEFLATED) as zip_file:
        zip_file.writestr("text.txt", data)
    yield "zip", path, len(data), TEXT_SETTINGS
    with tarfile.open(path := directory / "text.tar.gz", "w:gz", compresslevel=6) as tar_file:
        member = tarfile.TarInfo("text.txt")
        member.size = len(data)
        tar_file.addfile(member, io.BytesIO(data))
    yield "tar.gz", path, len(data), TEXT_SETTINGS
    records = [{"id": index, "text": line} for index, line in enumerate(lines)]
    (path := directory / "array.json").write_text(json.dumps(records, indent=1), "utf-8")
    yield "JSON array", path, len(data), TEXT_SETTINGS
    lists = [line.split() for line in lines]
    rows = (json.dumps({"text": tokens}) + "\n" for tokens in lists)
    (path := directory / "lists.jsonl").write_text("".join(rows), "utf-8")
    yield "Token lists in JSON Lines", path, len(data), LIST_SETTINGS
    pyarrow.parquet.write_table(pyarrow.table({"text": lists}), path := directory / "lists.parquet")
    yield "Token lists in Parquet", path, len(data), LIST_SETTINGS
    wrapped_text = "\n\n".join(textwrap.fill(line, 72, break_on_hyphens=False) for line in lines)
    for label, content in (
        ("Hard-wrapped text", wrapped_text),
        ("Chinese text", generate_chinese_text(len(data))),
    ):
        size = (path := directory / f"{label}.txt").write_bytes(content.encode())
        yield label, path, size, TEXT_SETTINGS


def measure_readers(text: str, directory: Path, max_megabytes: float, repeat_count: int) -> None:
    """Print MB of text per CPU second, to list, read and tokenize each input at two sizes."""
    rates, sizes = dict[str, list[str]](), (max_megabytes / 10, max_megabytes)
    for megabytes in sizes:
        prefix = text[: int(megabytes * MB)]
        for label, path, size, settings in save_reader_inputs(prefix, directory):
            function = partial(tokenize_file, path, settings)
            seconds = min(measure_cpu_seconds(function) for _ in range(repeat_count))
            rates.setdefault(label, []).append(f"{size / MB / seconds:.1f}")
    print(f"| Input | MB/s at {sizes[0]:g} MB | MB/s at {sizes[1]:g} MB |")
    print("|---|--:|--:|")
    for label, cells in rates.items():
        print(f"| {label} | {' | '.join(cells)} |")


def measure_count_command(label: str, corpus: Path, memory: str, *flags: str) -> Path:
    """Print a row of the table, and return the run."""
    run = Path(tempfile.mkdtemp(dir=corpus.parent)) / "run"
    command = [sys.executable, "-m", "lexwalk", "count", str(corpus), "-o", str(run)]
    start_cpu_seconds = sum(os.times()[2:4])
    try:
        cost = measure_command(Command([*command, "--memory", memory, *flags]), run.parent)
    except BenchmarkError:
        sys.exit((run.parent / LOG_FILE).read_text("utf-8"))
    seconds = sum(os.times()[2:4]) - start_cpu_seconds
    print(f"| {label} | {memory} | {cost.peak_bytes / MB:.0f} | {seconds:.1f} |", flush=True)
    return run


def measure_worst_cases(text: str, directory: Path) -> None:
    line = text.replace("\n", " ").encode()[: 100 * MB].decode(errors="ignore")
    (path := directory / "line.txt").write_text(line, "utf-8")
    measure_count_command("A line of 100 MB", path, "1GB")
    (path := directory / "line.jsonl").write_text(json.dumps({"text": line + " 😀"}), "utf-8")
    measure_count_command("A JSON record of 100 MB", path, "1GB")
    (path := directory / "unbroken.txt").write_text("a" * 100 * MB + " word" * 9, "utf-8")
    measure_count_command("A string of 100 MB", path, "1GB")
    (path := directory / "small").mkdir()
    for index, start in zip(range(20_000), cycle(range(0, len(text), 5000))):
        (path / f"{index}.txt").write_text(text[start : start + 5000], "utf-8")
    measure_count_command("20,000 files of 5 kB", path, "1GB")
    member = gzip.compress(text.encode(), 1)
    with (path := directory / "large.gz").open("wb") as file:
        file.writelines([member] * -(-1000 * MB // len(member)))
    measure_count_command("A gzip file of 1 GB", path, "1GB", "--window", "2")


def generate_distinct_lines(string_count: int) -> Iterator[bytes]:
    """Each line has a URL and a hash that occur once, and a word that occurs every 1,000 lines."""
    rng = np.random.default_rng(0)
    for start in range(0, string_count // 2, 100_000):
        hashes = rng.bytes(16 * 100_000).hex()
        yield "".join(
            f"https://example.org/page/{line} {hashes[32 * i : 32 * i + 32]} w{line % 1000}\n"
            for i, line in enumerate(range(start, min(start + 100_000, string_count // 2)))
        ).encode()


def measure_distinct_strings(string_count: int, directory: Path) -> None:
    with (path := directory / "distinct.txt").open("wb") as file:
        file.writelines(generate_distinct_lines(string_count))
    label = f"{string_count:,} distinct strings, {path.stat().st_size / MB:,.0f} MB"
    counts = lexwalk.load_counts(
        measure_count_command(label, path, "2GB", "--tokenizer", "whitespace")
    )
    expected_frequencies = {
        f"w{word}": len(range(word, string_count // 2, 1000)) for word in range(1000)
    }
    if dict(zip(counts.words, counts.frequencies.tolist(), strict=True)) != expected_frequencies:
        sys.exit("The vocabulary is not exact.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("benchmark", choices=["speed", "readers", "limits", "distinct"])
    parser.add_argument("corpus", nargs="?", type=Path, help="raw English text, plain or .xz")
    parser.add_argument("--repeats", type=int, default=5, help="the fastest is shown")
    parser.add_argument("--megabytes", type=float, default=30, help="the larger size of readers")
    parser.add_argument("--strings", type=int, default=50_000_000)
    options = parser.parse_args()
    text = ""
    if options.benchmark != "distinct":
        if not options.corpus:
            parser.error(f"{options.benchmark} needs a corpus")
        opener = lzma.open if options.corpus.suffix == ".xz" else open
        with opener(options.corpus, "rt", encoding="utf-8") as file:
            text = file.read()
    with tempfile.TemporaryDirectory() as directory:
        if options.benchmark == "speed":
            return measure_speed(text, Path(directory), options.repeats)
        if options.benchmark == "readers":
            return measure_readers(text, Path(directory), options.megabytes, options.repeats)
        hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (MAX_OPEN_FILES, hard_limit))
        print("| Corpus | `--memory` | Peak MB | CPU s |")
        print("|---|--:|--:|--:|")
        if options.benchmark == "limits":
            return measure_worst_cases(text, Path(directory))
        return measure_distinct_strings(options.strings, Path(directory))


if __name__ == "__main__":
    main()
