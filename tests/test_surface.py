"""A program that follows a release's manual keeps working."""

from pathlib import Path

from tests.surface import surface


def test_every_released_name_argument_flag_route_and_rpc_is_still_there():
    now, released = surface(), Path(__file__).with_name("surface.txt").read_text().splitlines()
    missing = [
        f"{name} {part}"
        for name, *parts in map(str.split, released)
        for part in ("", *parts)
        if name not in now or (part and part not in now[name])
    ]
    assert len(released) > 150
    assert not missing
