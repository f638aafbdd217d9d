import pytest


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    """Keep compiled code out of the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SYMPLATEAU_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
