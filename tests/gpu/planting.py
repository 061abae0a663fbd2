"""Plants a fault in the product's own code."""

import inspect
import textwrap


def plant(monkeypatch, owner, name, right, wrong):
    """Replace a function of a class or module with a copy that says `wrong` for `right`."""
    function = inspect.unwrap(getattr(owner, name))
    text = textwrap.dedent(inspect.getsource(function))
    assert right in text
    scope = {}
    exec(text.replace(right, wrong), function.__globals__, scope)
    monkeypatch.setattr(owner, name, scope[name])
