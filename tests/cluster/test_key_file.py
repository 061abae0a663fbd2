import pytest

from cosyvoice_vllm.core.keys import read_key_file


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_key_file_gives_its_keys_and_not_the_words_of_its_comments(tmp_path, encoding):
    lines = ["# our keys", "#", "#for staging", "first # old", "", "  #second ", "th#ird"]
    (tmp_path / "keys").write_bytes("\r\n".join(lines).encode(encoding))
    assert read_key_file(tmp_path / "keys") == ["first", "#second", "th#ird"]
