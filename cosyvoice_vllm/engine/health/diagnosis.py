"""What `cosyvoice-serve --check` says: whether an engine could start, and what it could serve."""

from collections.abc import Iterator
from pathlib import Path

from cosyvoice_vllm.checkpoint.folder import is_repository_id, open_folder
from cosyvoice_vllm.core.errors import CosyVoiceError
from cosyvoice_vllm.core.settings import Settings
from cosyvoice_vllm.engine.hardware import GIB, choose_hardware
from cosyvoice_vllm.engine.health.footprint import measure_footprint, official_footprint
from cosyvoice_vllm.engine.health.machine import Finding, examine_machine
from cosyvoice_vllm.voices import VoiceStore


def diagnose(settings: Settings) -> Iterator[Finding]:
    """Examine the machine, the settings, the model and the voices, without downloading anything."""
    yield from (machine := examine_machine(settings.device))
    if any(finding.is_fault and finding.subject == "GPU" for finding in machine):
        return
    subject = "Engine"
    name = str(settings.model_dir)
    try:
        hardware = choose_hardware(settings)
        budget = f"a memory budget of {hardware.memory_bytes / GIB:.1f} GiB"
        yield Finding(subject, f"{hardware.backend} on {hardware.device.type}, with {budget}")

        subject = "Model"
        if is_repository_id(name) and not Path(name).exists():
            footprint = official_footprint(name, settings.flow_steps)
            yield Finding(subject, f"{name} is not a local folder, so it comes from Hugging Face")
        else:
            folder = open_folder(name, settings.llm_file)
            footprint = measure_footprint(folder, hardware)
            yield Finding(subject, f"{folder.family.name}, in {folder.path}")

        if settings.voice_dir is not None:
            subject = "Voices"
            store = VoiceStore(Path(settings.voice_dir))
            yield Finding(subject, f"{len(store.list())} stored in {store.folder}")

        subject = "Live streams"
        if settings.tokens_only:
            return
        if footprint is None:
            yield Finding(subject, "not known; download the model, and give its folder")
        else:
            yield Finding(subject, f"the memory allows about {footprint.num_streams(hardware)}")
    except CosyVoiceError as error:
        yield Finding(subject, str(error), is_fault=True)
