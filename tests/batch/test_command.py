import socket
import subprocess

import pytest

from cosyvoice_vllm.audio import read_clip
from tests.batch.folders import COMMAND, WHOLE_SEGMENT, batch, entries, pcm
from tests.waiting import wait_until


def test_a_dry_run_prints_the_rows_and_nothing_else(tmp_path):
    (tmp_path / "a.csv").write_text('id,text\n007,"Two\nlines."\n../x,Hi.\nb,你好。', "utf-16")
    result = batch(tmp_path / "a.csv", "--dry-run", "--model-dir", "/absent", "--out-dir", tmp_path)
    assert (result.returncode, result.stdout) == (1, "007\tTwo\\nlines.\nb\t你好。\n")
    assert "line 4: The id '../x'" in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["a.csv"]


def test_a_killed_run_resumes_with_no_row_lost_or_done_twice(server, tmp_path):
    ids = [f"{number:06}" for number in range(1, 9)]
    (tmp_path / "a.txt").write_text("Hello.\n" * len(ids))
    out = tmp_path / "out"
    arguments = [tmp_path / "a.txt", "--out-dir", out, "--server", server.address]
    arguments += ["--concurrency", "2", "--max-tokens", "10"]
    with subprocess.Popen([*COMMAND, *arguments]) as process:
        try:
            wait_until(lambda: len(entries(out)) >= 3)
        finally:
            process.kill()
    before = {e["id"]: (e, (out / e["audio"]).stat().st_mtime_ns) for e in entries(out)}
    assert len(before) < len(ids)
    (out / f".{'0' * 32}.tmp").write_text("half a file")

    result = batch(*arguments)
    assert result.returncode == 0
    assert f"{len(ids) - len(before)} made, {len(before)} kept" in result.stdout
    assert [entry["id"] for entry in entries(out)] == ids
    after = {e["id"]: (e, (out / e["audio"]).stat().st_mtime_ns) for e in entries(out)}
    assert before.items() <= after.items()
    names = {path.name for path in out.iterdir()} - {".lock", ".run.json", "manifest.jsonl"}
    assert names == {f"{row_id}.wav" for row_id in ids}


def test_narration_waits_for_every_row_and_then_joins_them(server, tmp_path):
    table, out, book = tmp_path / "a.csv", tmp_path / "out", tmp_path / "book.wav"
    arguments = [table, "--out-dir", out, "--server", server.address, "--pause", "0.25"]
    arguments += ["--min-tokens", "25", "--max-tokens", "25"]
    table.write_text(f'id,text,voice\na,It is 5.,nobody\nb,"{WHOLE_SEGMENT}\nGoodbye.",rms')
    result = batch(*arguments, "--join", book)
    assert (result.returncode, book.exists()) == (1, False)
    assert "line 2: there is no voice 'nobody'" in result.stderr

    table.write_text(table.read_text().replace("nobody", "slt"))
    assert batch(*arguments, "--join", book, "--srt", tmp_path / "book.srt").returncode == 0
    assert pcm(book) == pcm(out / "a.wav") + bytes(12000) + pcm(out / "b.wav")
    assert (tmp_path / "book.srt").read_text() == (
        "1\n00:00:00,000 --> 00:00:01,000\nIt is 5.\n\n"
        f"2\n00:00:01,250 --> 00:00:02,250\n{WHOLE_SEGMENT}\n\n"
        "3\n00:00:02,250 --> 00:00:03,250\nGoodbye.\n\n"
    )
    assert batch(*arguments, "--join", tmp_path / "book.flac").returncode == 0
    assert read_clip((tmp_path / "book.flac").read_bytes()).seconds == 3.25


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "is not available"),
        (["--speed", "9"], "speed must be"),
        (["--srt", "a.srt"], "--srt needs --join"),
        (["--join", "{out}/000001.wav"], "uses it for something else"),
    ],
)
def test_a_run_that_cannot_start_says_why(tmp_path, flags, cause):
    (tmp_path / "a.txt").write_text("Hello.")
    flags = [flag.format(out=tmp_path) for flag in flags]
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        result = batch(tmp_path / "a.txt", "--out-dir", tmp_path, "--server", address, *flags)
    assert (result.returncode, entries(tmp_path)) == (2, [])
    assert cause in result.stderr


def test_a_dry_run_asks_a_named_server_about_voices(server, tmp_path):
    (tmp_path / "a.csv").write_text("text,voice\nHi.,slt\nHi.,nobody")
    result = batch(tmp_path / "a.csv", "--dry-run", "--server", server.address)
    assert (result.returncode, result.stdout) == (1, "000001\tHi.\n")
    assert "line 3: there is no voice 'nobody'" in result.stderr
