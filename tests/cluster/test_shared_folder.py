import pytest

from cosyvoice_vllm import ConfigurationError

pytest.importorskip("ray")
placement = pytest.importorskip("cosyvoice_vllm.cluster.placement")


def test_only_the_marked_folder_passes(tmp_path):
    mark = placement.mark_folder(tmp_path / "head")
    assert placement.mark_folder(tmp_path / "head") == mark
    placement.check_folder(tmp_path / "head", mark)
    placement.mark_folder(tmp_path / "local")
    for other in ("local", "missing"):
        with pytest.raises(ConfigurationError, match="Mount one shared folder"):
            placement.check_folder(tmp_path / other, mark)
