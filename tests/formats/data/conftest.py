import pytest

from rerm.formats.data.dataset import ReadOptions
from rerm.formats.data.loading import read_data


@pytest.fixture
def read(tmp_path):
    """Save text or bytes as a file, and read it with these options."""

    def save_and_read(content, model=None, name="data.txt", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_data(path, ReadOptions(**options), model)

    return save_and_read
