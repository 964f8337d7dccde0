"""Hypothesis strategies that damage a valid input a little."""

import copy

from hypothesis import strategies as st

ODD_VALUES = st.sampled_from(
    [
        *(None, True, 0, 1, -1, 2**31, 2**64, 10**400, 0.5, float("nan"), float("inf")),
        *("", "x", "a:b", "\0", "\ud800", "object", "key", "bfloat16", "float64"),
        *([], [[]], [-1], [2**40], [0, 2**70], [""], ["x"], [None], [{}]),
        *({}, {"x": 1}, {"": []}, {"array": 9}, {"items": [[[], 1]]}),
    ]
)


def places_in(node, path=()):
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    for key in keys:
        yield (*path, key)
        yield from places_in(node[key], (*path, key))


def edited(data, place, value, *, delete=False):
    data = node = copy.deepcopy(data)
    for key in place[:-1]:
        node = node[key]
    if delete:
        del node[place[-1]]
    else:
        node[place[-1]] = copy.deepcopy(value)
    return data


@st.composite
def mutated_json(draw, data):
    """Replace or delete one entry, at any depth."""
    place = draw(st.sampled_from(list(places_in(data))))
    return edited(data, place, draw(ODD_VALUES), delete=draw(st.integers(0, 9)) == 9)


@st.composite
def mutated_bytes(draw, data):
    """Splice a few short runs of bytes in or out."""
    common = st.sampled_from([b"\n", b"\r\n", b" ", b"\t", b"#", b"+", b"9", b"(", b"'", b"\xff"])
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(data)))
        inserted = draw(common | st.binary(max_size=3))
        removed = draw(st.just(len(inserted)) | st.integers(0, 4))
        data = data[:start] + inserted + data[start + removed :]
    return data
