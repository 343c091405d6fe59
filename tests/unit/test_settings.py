import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from provision.errors import BadInput
from provision.spec.arguments import parse_workers
from provision.spec.load import Sources, load
from provision.spec.locate import Config
from provision.spec.model import Spec

CLEAN = "type: v3-8\nzones: [us-central1-a]\nspot: true\nvariables:\n  VERSION: 3.10\n  DEBUG: no\n"
LAUGHS = "a: &a [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"{new}: &{new} [{', '.join([f'*{old}'] * 9)}]\n" for old, new in zip("abcdefgh", "bcdefghi", strict=True)
)


def read(folder, content, **flags):
    (folder / "tpuvm.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return load(Sources(flags, Config.read(folder / "tpuvm.yaml")))


@pytest.mark.parametrize(
    "typed",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n\r\n"),
        CLEAN.encode("utf-16"),
        "---\n" + CLEAN.replace("type: v3-8", "Type: V3-8  # small").replace("true", "Yes") + "apt:\n",
        CLEAN.replace("zones: [us-central1-a]", "zone: US-CENTRAL1-A").replace("type", "accelerator-type"),
    ],
)
def test_a_file_as_people_type_it(tmp_path, typed):
    clean = read(tmp_path, CLEAN)
    assert clean.variables == {"VERSION": "3.10", "DEBUG": "no"}
    assert read(tmp_path, typed).model_dump() == clean.model_dump()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("type: v3-8\ntype: v4-8\n", "line 2: the key 'type' is given twice"),
        ("zone: us-central1-a\nzones: us-central1-b\n", "given too"),
        ("variables:\n\tA: 1\n", "line 2: not valid YAML"),
        ("type:v3-8\n", "a space after each colon"),
        ("setup: café\n".encode("latin-1"), "not UTF-8"),
        ("setup: {{ x }}\n", "put quotes around"),
        ("secrets: [TOKEN=abc]\n", "'TOKEN=...' is not a variable's name"),
        ("repos: [{url: 'https://me:pw@example.org/x'}]\n", "take the credentials out"),
        ("image_paths: [../x]\n", "inside the worker's home"),
        pytest.param("#" * 1_000_001, "limit of 1 MB", id="large"),
        pytest.param(LAUGHS, "counting what aliases repeat", id="aliases"),
        pytest.param("a: " + "[" * 500_000, "nested more than|nesting depth", id="nested"),
        ("a: &a [*a]\n", "has no anchor"),
    ],
)
def test_a_bad_file_names_its_cause(tmp_path, content, cause):
    with pytest.raises(BadInput, match=cause):
        read(tmp_path, content)


VALUES = st.recursive(
    st.none() | st.text(max_size=12),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["name", "url", "mount", "A", ""]), inner, max_size=2)
    ),
)


@settings(max_examples=300)
@given(st.sampled_from(sorted(Spec.model_fields)), VALUES)
def test_any_value_is_taken_or_refused_by_its_key(tmp_path_factory, key, value):
    try:
        read(tmp_path_factory.getbasetemp(), yaml.safe_dump({key: value}))
    except BadInput as problem:
        assert key in problem.message


def test_the_order_of_sources(tmp_path, monkeypatch):
    (tmp_path / "configurations").mkdir()
    (tmp_path / "active_config").write_text("work\n")
    (tmp_path / "configurations/config_work").write_text("[core]\nproject = from-gcloud\n")
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path))
    user, config = tmp_path / "config.yaml", Config(tmp_path / "tpuvm.yaml")
    config.path.write_text("{project: from-config, spot: true}")
    assert load(Sources({}, None, user)).project == "from-gcloud"
    monkeypatch.setenv("CLOUDSDK_CORE_PROJECT", "from-cloudsdk")
    assert load(Sources({}, None, user)).project == "from-cloudsdk"
    user.write_text("project: from-user\n")
    assert load(Sources({}, None, user)).project == "from-user"
    assert load(Sources({}, config, user)).project == "from-config"
    monkeypatch.setenv("TPUVM_PROJECT", "from-variable")
    assert load(Sources({}, config, user)).project == "from-variable"
    flagged = load(Sources({"project": "from-flag", "reserved": True}, config, user))
    assert (flagged.project, flagged.tier) == ("from-flag", "reserved")


def test_workers():
    assert [parse_workers(text, 5) for text in ("0", "4,1", "1-3", "ALL")] == [[0], [1, 4], [1, 2, 3], [0, 1, 2, 3, 4]]
    for text in ("", "3-1", "-1", "5", "0-999999999"):
        with pytest.raises(BadInput):
            parse_workers(text, 5)


def test_a_problem_names_where_the_value_was_written(tmp_path):
    with pytest.raises(BadInput) as refusal:
        read(tmp_path, "name: my_lab\n", name="my_lab")
    assert "tpuvm.yaml: name: 'my_lab' cannot" in refusal.value.message and "NAME" not in refusal.value.message
    with pytest.raises(BadInput, match="NAME: 'my_lab'"):
        read(tmp_path, "name: lab\n", name="my_lab")
    (tmp_path / "tpuvm.yaml").write_text("workdir: gone\n")
    with pytest.raises(BadInput, match=r"tpuvm\.yaml: workdir: there is no folder"):
        load(Sources({}, Config.read(tmp_path / "tpuvm.yaml")), lambda spec: ["workdir: there is no folder"])
