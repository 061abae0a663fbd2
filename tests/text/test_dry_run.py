"""cosyvoice-say --dry-run reads as the model of --model-dir does, with no weights or download."""

import json
import subprocess
import sys

import pytest

from cosyvoice_vllm.cli.request_flags import model_text_options
from cosyvoice_vllm.core.errors import ModelFolderError
from tests.paths import ROOT
from tests.text.helpers import spoken


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("FunAudioLLM/Fun-CosyVoice3-0.5B-2512", "银[h][áng]。"),
        ("FunAudioLLM/CosyVoice2-0.5B", "银h áng。"),
        ("iic/CosyVoice2-0.5B", "银h áng。"),
    ],
)
def test_an_official_id_says_how_its_model_reads(model, expected):
    assert spoken("银[h][áng]", **model_text_options(model)) == expected


def test_any_other_id_is_refused():
    with pytest.raises(ModelFolderError, match="downloads nothing"):
        model_text_options("someone/tuned")


def test_a_folder_needs_no_weights_and_the_command_no_torch(tmp_path):
    (tmp_path / "cosyvoice3.yaml").write_text("sample_rate: 24000")
    (tmp_path / "CosyVoice-BlankEN").mkdir()
    config = {"added_tokens_decoder": {"9": {"content": "[happy]"}}}
    (tmp_path / "CosyVoice-BlankEN/tokenizer_config.json").write_text(json.dumps(config))
    script = "import sys; sys.modules['torch'] = None; import cosyvoice_vllm.cli.say as s; s.main()"
    text = 'Speak up<|endofprompt|>[happy]Hi <!-- x --><voice name="b">I [R][EH1][D]</voice>'
    command = [sys.executable, "-c", script, text, "--dry-run", "--model-dir", tmp_path]
    result = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, check=True)
    assert result.stdout == "[happy]Hi.\n(b) I [R][EH1][D].\n"
    assert result.stderr == "warning: Words were not spoken (comment): characters 33 to 43.\n"
