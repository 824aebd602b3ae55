"""Execute each page's code blocks in order, in a directory of sample files.

A `python` or `yaml` block that starts with `# NAME` is also saved under that name.
"""

import doctest
import re
import sys
from pathlib import Path

import pytest

from lexwalk import InputError
from lexwalk.launch.profile import read_profile
from lexwalk.workflow.file import read_workflow
from tests.docs import shell
from tests.docs.pages import PAGES, CodeBlock, get_code_blocks
from tests.docs.samples import stub_downloads, write_samples

# These pages, and blocks that need a remote host, a background process or a benchmark corpus, are
# parsed but not executed.
PARSE_ONLY_PAGES = ("benchmarks", "store-format")
PARSE_ONLY_PATTERN = re.compile(r"://|--scheduler|--cluster|--detach|-m benchmarks|\bwiki[-/]")


@pytest.fixture
def sample_directory(tmp_path, monkeypatch):
    write_samples(tmp_path)
    stub_downloads(tmp_path, monkeypatch)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    for module in tmp_path.glob("*.py"):
        sys.modules.pop(module.stem, None)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
@pytest.mark.parametrize("page", [page for page in PAGES if get_code_blocks(page)])
def test_page_examples_succeed(page, sample_directory):
    namespace, is_executable_page = {}, Path(page).stem not in PARSE_ONLY_PAGES
    for block in get_code_blocks(page):
        should_execute = is_executable_page and not PARSE_ONLY_PATTERN.search(block.text)
        try:
            check_block(block, should_execute, namespace)
        except BaseException as error:
            error.add_note(f"In the block at {block.location}")
            raise


@pytest.mark.parametrize(
    ("language", "text", "should_execute"),
    [
        ("sh", "lexwalk similar no-such-run king", True),
        ("console", "$ lexwalk fetch eval\nunexpected output", True),
        ("pycon", ">>> 1 + 1\n3", True),
        ("sh", "lexwalk train corpus/ -o run --no-such-flag", False),
        ("sh", "lexwalk train corpus/ -o run --cluster words.txt", False),
        ("sh", "python -m benchmarks count --corpus a.txt --no-such-flag", False),
        ("sh", 'pip install ".[no-such-extra]"', False),
        ("yaml", "models: [no-such-method]", False),
    ],
)
def test_invalid_example_raises(language, text, should_execute, sample_directory):
    with pytest.raises((AssertionError, InputError, SystemExit)):
        check_block(CodeBlock(language, text, "example.md:1"), should_execute, {})


def check_block(block, should_execute, namespace):
    if block.file_name:
        Path(block.file_name).write_text(block.text, "utf-8")
    match block.language:
        case "sh" | "console":
            for line, expected_lines in shell.split_command_lines(block):
                for argv in shell.split_commands(line):
                    if should_execute:
                        shell.run_command(argv, expected_lines)
                    else:
                        shell.validate_command(argv)
        case "python":
            code = compile(block.text, block.location, "exec")
            if should_execute:
                exec(code, namespace)
        case "pycon":
            parser = doctest.DocTestParser()
            test = parser.get_doctest(block.text, namespace, block.location, None, 0)
            if should_execute:
                failures, runner = [], doctest.DocTestRunner(verbose=False)
                runner.run(test, out=failures.append, clear_globs=False)
                assert not failures, "".join(failures)
                namespace |= test.globs
        case "yaml":
            (yaml_path := Path("block.yaml")).write_text(block.text, "utf-8")
            read_workflow(yaml_path) if "models:" in block.text else read_profile(yaml_path)
        case language:
            assert language in ("text", "json"), "Unsupported code block language. Use `text`."
