"""cosyvoice.cli.cosyvoice's CosyVoice3, and its choice between the classes."""

import os
from typing import Any

from cosyvoice_vllm.checkpoint.families import COSYVOICE3
from cosyvoice_vllm.checkpoint.folder import open_folder
from cosyvoice_vllm.compat.cosyvoice2 import CosyVoice2
from cosyvoice_vllm.core.errors import ModelFolderError
from cosyvoice_vllm.core.settings import DEFAULT_LLM_FILE


class CosyVoice3(CosyVoice2):
    """The methods of `CosyVoice2`. Texts may begin with the system prompt, or leave it out."""

    def __init__(
        self,
        model_dir: str | os.PathLike[str],
        load_trt: bool = False,
        load_vllm: bool = False,
        fp16: bool = False,
        trt_concurrent: int = 1,
        **settings: Any,
    ) -> None:
        if not _is_cosyvoice3(model_dir, settings):
            raise ModelFolderError(
                f"{model_dir} has no {COSYVOICE3.yaml_file}: open it with AutoModel or CosyVoice2."
            )
        super().__init__(
            model_dir,
            load_trt=load_trt,
            load_vllm=load_vllm,
            fp16=fp16,
            trt_concurrent=trt_concurrent,
            **settings,
        )


def AutoModel(model_dir: str | os.PathLike[str], **arguments: Any) -> CosyVoice2:
    """Takes the keywords of the class that the folder calls for. CosyVoice 1 is refused."""
    kind = CosyVoice3 if _is_cosyvoice3(model_dir, arguments) else CosyVoice2
    return kind(model_dir, **arguments)


def _is_cosyvoice3(model_dir: str | os.PathLike[str], settings: dict[str, Any]) -> bool:
    return open_folder(model_dir, settings.get("llm_file", DEFAULT_LLM_FILE)).family == COSYVOICE3
