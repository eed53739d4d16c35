import pytest

from rerm.formats.data.dataset import Hints
from rerm.formats.data.loading import read_data


@pytest.fixture
def read(tmp_path):
    """Save text or bytes as a file, and read it with these hints."""

    def save_and_read(content, model=None, name="data.txt", **hints):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_data(path, Hints(**hints), model)

    return save_and_read
