import pytest

import jaxbandit as jb


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "delays.csv").write_bytes(content)
        return jb.logs.read_delays(tmp_path / "delays.csv").tolist()

    return read


@pytest.mark.parametrize(
    "content",
    [
        b"0\n12.5\n300",
        b'"name, full",delay,cost\na,0,1\nb,12.5,2\nc,300,3\n',
        b",delay\n0,0\n1,12.5\n2,300\n",
        b"Waiting time\n0\n12.5\n300",
        b'id,Delay,note\n7,0,"a, b"\n8,12.5,\n9,300,c\n',
        b"Title\nid;delay\n7;0\n;\n8;12.5\n9;300\n",
        b"\xef\xbb\xbf0\r\n12.5\r\n300\r\n",
        b"Export of 2026-03-01\n\nDelay\n0\n\n 12.5 \n3e2\n\n",
        "0\n12.5\n300\n".encode("utf-16"),
        b'"delay";;\n"0";;\n;;\n"12.5";;\n"300";;\n',
    ],
)
def test_files_as_people_save_them(read, content):
    assert read(content) == [0, 12.5, 300]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"delay\n3\n-1\n", "row 3: '-1' .* is no delay"),
        (b"12,5\n3\n", "row 2: every row needs the same number of cells"),
        (b"id,wait\n1,5\n", "several columns.*under the heading 'delay'"),
        (b"id,delay\n1,12,5\n", "row 2: every row needs the same number of cells"),
        (b"id;delay\n1;\n", "row 2: ''"),
        (b"delay\nabout 3\n4\n", "row 2: 'about 3'"),
        (b"3\nNA\n", "row 2: 'NA'"),
        (b"delay\n#N/A\n3\n", "row 2: '#N/A'"),
        (b"nan\n3\n", "row 1: 'nan'"),
        (b"delay\n", "holds no delays"),
        ("d\xe9lai\n3\n".encode("cp1252"), "not UTF-8"),
    ],
)
def test_unclear_files_are_named(read, content, message):
    with pytest.raises(jb.SettingError, match=message):
        read(content)
