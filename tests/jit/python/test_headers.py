"""The verdicts in tests/fixtures/headers.txt are those of the safetensors package."""

import re
import struct
import urllib.parse
from pathlib import Path

import pytest
import safetensors

LINES = (Path(__file__).parents[2] / "fixtures/headers.txt").read_text().splitlines()


@pytest.mark.parametrize("line", [line for line in LINES if line[:1].isdigit()])
def test_the_package_agrees(line):
    element_bytes, text, *fault = line.split("|")
    text = text.replace("$", "'flags':<BOOL,2;0,2>")
    text = re.sub(r"<(\w+),?(.*?);(.*?)>", r"{'dtype':'\1','shape':[\2],'data_offsets':[\3]}", text)
    header = urllib.parse.unquote_to_bytes(text.replace("'", '"'))
    file = struct.pack("<Q", len(header)) + header + bytes(int(element_bytes))
    if fault:
        with pytest.raises(safetensors.SafetensorError):
            safetensors.deserialize(file)
    else:
        assert dict(safetensors.deserialize(file))["flags"]["shape"] == [2]
