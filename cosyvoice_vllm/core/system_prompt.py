"""The words that CosyVoice3 reads before every text. The engine adds them, but callers may too."""

SYSTEM_PROMPT = "You are a helpful assistant."
DELIMITER = "<|endofprompt|>"


def split_prompt(text: str) -> tuple[str, str]:
    """What stands before the delimiter, and the rest. Without one, it is all the rest."""
    before, delimiter, after = text.partition(DELIMITER)
    return (before, after.lstrip()) if delimiter else ("", text)


def with_style(style: str) -> str:
    """The system prompt and then the style, whether or not the style began with it."""
    style = style.strip().removeprefix(SYSTEM_PROMPT).strip()
    return f"{SYSTEM_PROMPT} {style}".rstrip()
