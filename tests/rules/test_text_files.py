"""Text as editors save it."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelctl.model.errors import BadInput
from accelctl.settings.textfile import read_pasted, read_text, read_toml

LINES = st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\n\x1a\ufeff"), min_size=1))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("text") / "file"


@given(LINES, st.sampled_from(["\n", "\r\n", "\r"]), st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]))
def test_encodings_and_line_endings_make_no_difference(path, lines, ending, encoding):
    path.write_bytes(ending.join(lines).encode(encoding))
    assert read_text(str(path)) == "\n".join(lines)


@given(st.binary() | st.text("[]{}=.,\"'\\#\n\r a1").map(str.encode))
def test_any_bytes_give_a_table_or_a_refusal_that_names_the_file(path, data):
    path.write_bytes(data)
    with suppress(BadInput):
        assert "\r" not in read_text(str(path))
    try:
        assert isinstance(read_toml(str(path)), dict)
    except BadInput as error:
        assert str(path) in str(error)


@pytest.mark.parametrize(("name", "words"), [("/dev/zero", "limit of 32 MiB"), ("/", "Is a directory")])
def test_what_is_not_a_text_file_is_refused(name, words):
    with pytest.raises(BadInput, match=words):
        read_text(name)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_pasted_output_is_read_by_its_byte_order_mark(tmp_path, encoding):
    (tmp_path / "log").write_bytes("\ufeffloss \u00e9 \u4e2d\n".encode(encoding))
    assert read_pasted(str(tmp_path / "log"), 2**20) == "loss \u00e9 \u4e2d\n"
