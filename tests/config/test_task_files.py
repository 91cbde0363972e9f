import pytest

from lm_eval.config.loader import ConfigError, FileReader, member, read_yaml


def write(folder, **files):
    for name, text in files.items():
        path = folder / name.replace("__", "/")
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)


def test_later_includes_beat_earlier_ones_and_own_keys_beat_all(tmp_path):
    write(
        tmp_path,
        a="{x: 1, y: 1, z: {k: 1}}",
        b="{y: 2, n: 2}",
        top="include: [a, b]\nz: {j: 3}\nn: null",
    )
    assert FileReader().read(tmp_path / "top").values == {"x": 1, "y": 2, "z": {"j": 3}, "n": None}


def test_a_diamond_of_includes_is_no_cycle(tmp_path):
    write(tmp_path, base="x: 1", a="include: base", b="include: base", top="include: [a, b]")
    assert FileReader().read(tmp_path / "top").values == {"x": 1}


def test_a_cycle_of_includes_is_named(tmp_path):
    write(tmp_path, a="include: b", b="x: 1\ninclude: a")
    with pytest.raises(ConfigError, match=r"b:2: include: 'a' leads back"):
        FileReader().read(tmp_path / "a")


def test_a_function_is_found_beside_the_file_that_names_it(tmp_path):
    write(tmp_path, lib__base="f: !function {utils.f: {n: 2}}", top="include: lib/base")
    write(
        tmp_path, **{"lib__utils.py": "def f(x, n): return x * n", "utils.py": "raise SystemExit"}
    )
    assert FileReader().read(tmp_path / "top").values["f"].resolve()(21) == 42


def test_a_table_row_fills_in_values_and_keeps_their_types(tmp_path):
    write(
        tmp_path,
        family="""
task: t_${name}
alias: '${name.replace("_", " ")} {{q}}'
choices: ${choices}
for_each: [{name: a_b, choices: [1, 2]}, {name: c}]
""",
    )
    family = FileReader().read(tmp_path / "family")
    assert member(family, 0).values == {"task": "t_a_b", "alias": "a b {{q}}", "choices": [1, 2]}
    with pytest.raises(ConfigError, match=r"family:4: choices: .*'choices' is undefined"):
        member(family, 1)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    (tmp_path / "t").write_bytes("a: né\r\nb: |\r\n  x\r\n  y\r\n".encode(encoding))
    assert read_yaml(tmp_path / "t").values == {"a": "né", "b": "x\ny\n"}


def test_a_file_in_a_legacy_encoding_says_how_to_save_it(tmp_path):
    (tmp_path / "t").write_bytes("a: né x".encode("cp1252"))
    with pytest.raises(ConfigError, match="Save the file as UTF-8"):
        read_yaml(tmp_path / "t")


def test_an_alias_bomb_is_refused(tmp_path):
    levels = [f"l{i}: &l{i} [{', '.join([f'*l{i - 1}'] * 9)}]" for i in range(1, 12)]
    write(tmp_path, bomb="\n".join(["l0: &l0 x", *levels]))
    with pytest.raises(ConfigError, match="aliases expand"):
        read_yaml(tmp_path / "bomb")


@pytest.mark.parametrize("space", ["warmth: ", "criteria:\n  ", "- ", " "])
def test_no_break_spaces_in_the_layout_are_spaces(tmp_path, space):
    text = "criteria:\n  warmth: Kind?\nscale:\n  - 0\n  - 1\n"
    (tmp_path / "a.yaml").write_bytes(text.replace(space, space.replace(" ", "\xa0")).encode())
    settings = read_yaml(tmp_path / "a.yaml")
    assert settings.values == {"criteria": {"warmth": "Kind?"}, "scale": [0, 1]}
    assert settings.source.problem("scale", "").line == 3


def test_no_break_spaces_in_text_stay(tmp_path):
    text = 'a: |\n  Q:~x\n  ~y\nb:~"one\n  R:~two"\nc: 5~km\nd: |\n  z\ne:~1\n'
    (tmp_path / "a.yaml").write_bytes(text.replace("~", "\xa0").encode())
    assert read_yaml(tmp_path / "a.yaml").values == {
        "a": "Q:\xa0x\n\xa0y\n",
        "b": "one R:\xa0two",
        "c": "5\xa0km",
        "d": "z\n",
        "e": 1,
    }


@pytest.mark.parametrize("text", ["a:\n\tb: 1\n", "a:\n  b: 1\n  \tc: 2\n", "a:\n\t- 1\n"])
def test_a_tab_in_the_indentation_is_named(tmp_path, text):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(ConfigError, match=r"indented with a tab.*Indent with spaces"):
        read_yaml(tmp_path / "a.yaml")
