import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit.cli.specs import parse

CLEAN = "size,colour,kind\n10,red,a\n30,blue,b\n,red,a\n20,?,b\n"


@pytest.fixture
def write(tmp_path):
    def write(text):
        (path := tmp_path / "table [1].csv").write_bytes(text.encode())
        return path

    return write


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace(",", ";").replace("\n", "\r\n"),
        CLEAN.replace(",", "\t").replace("kind", "Kind"),
        "An export,,\n" + CLEAN.replace("\n,red", "\n#N/A, Red").replace("?,b", "NULL,b "),
        CLEAN.replace(",", ";").replace("0;", "0,5;"),
        "An export\n\n" + CLEAN + "\n,,\n",
    ],
)
def test_files_as_people_save_them_read_alike(write, text):
    features, labels = jb.logs.read_table(write(text), "kind")
    np.testing.assert_array_equal(features, [[0, 0, 1], [1, 1, 0], [0.5, 0, 1], [0.5, 0, 0]])
    assert labels.tolist() == list("abab")


def test_the_mushroom_table_is_an_environment(data):
    env = parse("environment", f"dataset:{data / 'mushroom.csv'},rewards=conversions,rate=0.1")
    assert (env.features.shape, np.bincount(env.labels).tolist()) == ((8124, 116), [4208, 3916])
    assert (env.rewards, env.rate) == ("conversions", 0.1)


@pytest.mark.parametrize(
    ("text", "label", "message"),
    [
        (CLEAN, "sort", "no column 'sort', only 'size', 'colour', 'kind'"),
        (CLEAN, 3, "give the label's column by name"),
        (CLEAN, "size", "1 of 4 rows have no label"),
        ("a\nb\na\n", 1, "a label and a feature"),
        ("a,1\nb,2\n" * 9 + "a,1,1\n", 1, "same number of cells"),
        ("x;kind\n1,500;a\n2,250;b\n", "kind", "'1,500' in column 'x' reads both ways"),
        (CLEAN.replace("30", "inf"), "kind", "row 3: 'inf' in column 'size' is among numbers"),
        ("id,kind\n" + "".join(f"u{n},{n % 2}\n" for n in range(300)), "kind", "'id' .* has 300"),
    ],
    ids=range(8),
)
def test_bad_tables_are_named(write, text, label, message):
    with pytest.raises(jb.SettingError, match=message):
        jb.logs.read_table(write(text), label)
