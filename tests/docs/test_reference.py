"""Check the Python reference and the migration tables against the code."""

import inspect
import re
from dataclasses import fields

import pytest
from gensim.models import Word2Vec

import lexwalk
from lexwalk.methods.registry import METHODS, get_all_settings
from lexwalk.settings.counting import COUNTING_SETTINGS
from tests.docs.pages import get_section, read_page

REFERENCE_PAGE = "docs/python.md"
CALLABLES = [name for name in lexwalk.__all__ if not name.endswith("Error") and name[0] != "_"]
# Members of the vectors that only the evaluation code uses.
INTERNAL_MEMBERS = {"rule", "get_unit_rows"}


def extract_code_spans(text):
    return set(re.findall(r"`([^`\n]+)`", text))


def parse_table_rows(text):
    return [line.strip("| ").split(" | ") for line in text.splitlines() if line.startswith("| ")]


def extract_first_column(text):
    return extract_code_spans(" ".join(row[0] for row in parse_table_rows(text)[1:]))


def format_signature(name, function):
    """Format the signature of `function` without annotations, as in the reference."""
    parameters = inspect.signature(function).parameters.values()
    signature = inspect.Signature(
        [parameter.replace(annotation=parameter.empty) for parameter in parameters]
    )
    return f"{name}{signature}".replace("'", '"')


def get_public_members(instance):
    public_names = {name for name in dir(instance) if name[0] != "_"} - INTERNAL_MEMBERS
    values = {name: getattr(instance, name) for name in public_names}
    return {
        format_signature(name, value) if inspect.ismethod(value) else name
        for name, value in values.items()
    }


@pytest.fixture(scope="module")
def trained_run(corpus, tmp_path_factory):
    run = tmp_path_factory.mktemp("reference")
    lexwalk.train(corpus, run, dim=8, epochs=1, progress=False)
    return run


def test_reference_lists_exactly_the_exports():
    functions = re.findall(r"^```text\n(\w+)\(", read_page(REFERENCE_PAGE), re.M)
    errors = extract_first_column(get_section(REFERENCE_PAGE, "Errors"))
    assert {*functions, *errors} == {name for name in lexwalk.__all__ if name[0] != "_"}


@pytest.mark.parametrize("name", CALLABLES)
def test_signature_matches_and_parameters_are_documented(name):
    function = getattr(lexwalk, name)
    _, signature, description = re.split(r"```(?:text)?", get_section(REFERENCE_PAGE, name))
    assert " ".join(signature.split()) == format_signature(name, function)
    documented_names = (
        extract_code_spans(description)
        | extract_first_column(get_section(REFERENCE_PAGE, "Shared parameters"))
        | {"settings"}
    )
    assert set(inspect.signature(function).parameters) <= documented_names


def test_every_setting_is_listed():
    setting_groups = [
        extract_code_spans(row[1])
        for row in parse_table_rows(get_section(REFERENCE_PAGE, "Settings"))[1:]
    ]
    assert set().union(*setting_groups) == get_all_settings().keys()
    assert set().union(*setting_groups[:3]) == COUNTING_SETTINGS.keys()


def test_documented_members_match_vectors_and_counts(trained_run):
    vector_members = {
        name
        for name in extract_first_column(get_section(REFERENCE_PAGE, "Vectors"))
        if not re.search(r"\bvectors\b", name)
    }
    assert vector_members == get_public_members(lexwalk.load(trained_run))
    assert extract_first_column(get_section(REFERENCE_PAGE, "Counts")) == get_public_members(
        lexwalk.load_counts(trained_run)
    )


def test_result_fields_are_documented(trained_run, corpus, tmp_path):
    (pairs := tmp_path / "pairs.txt").write_text("t0w0 t0w1 9\nt0w0 t1w1 1\n")
    (workflow := tmp_path / "study.yaml").write_text("models: [walk]")
    workflow_result = lexwalk.run_workflow(
        workflow, corpus, trained_run, report=False, dry_run=True
    )
    assert (
        extract_first_column(get_section(REFERENCE_PAGE, "status"))
        == lexwalk.status(trained_run).keys()
    )
    assert lexwalk.stages(trained_run)[0].keys() <= extract_code_spans(
        get_section(REFERENCE_PAGE, "stages")
    )
    assert lexwalk.evaluate(trained_run, pairs)[0].keys() <= extract_code_spans(
        get_section(REFERENCE_PAGE, "evaluate")
    )
    assert {field.name for field in fields(workflow_result)} <= extract_code_spans(
        get_section(REFERENCE_PAGE, "run_workflow")
    )
    assert lexwalk.plan(corpus).as_dict().keys() <= extract_code_spans(
        get_section("docs/planning.md", "Fields")
    )


@pytest.mark.parametrize(
    ("tool", "method"), [("GloVe", "glove"), ("gensim", "sgns"), ("The Go LexVec", "lexvec")]
)
def test_migration_table_defaults_match_method_defaults(tool, method):
    lexwalk_column = " ".join(
        row[1] for row in parse_table_rows(get_section("docs/moving.md", tool))
    )
    documented_defaults = re.findall(r"`(?:--)?([\w-]+)` \((\S+)\)", lexwalk_column)
    assert len(documented_defaults) > 5
    for name, value in documented_defaults:
        default = METHODS[method].get_default(name.replace("-", "_"))
        assert value == str(default).removesuffix(".0"), name


def test_migration_table_lists_gensim_parameters_and_defaults():
    gensim_column = " ".join(
        row[0] for row in parse_table_rows(get_section("docs/moving.md", "gensim"))
    )
    parameters = inspect.signature(Word2Vec).parameters
    assert parameters.keys() <= extract_code_spans(gensim_column)
    for name, value in re.findall(r"`(\w+)` \(([\w.]+)", gensim_column):
        assert value == str(parameters[name].default), name
