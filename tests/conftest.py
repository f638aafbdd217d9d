import pytest


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    """Keep compiled code out of the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SYMPLATEAU_CACHE", str(tmp_path_factory.mktemp("cache")))
        # Whether a call is compiled would depend on the tests before it. Those of compiled code say so.
        patch.setenv("SYMPLATEAU_COMPILE_AFTER", "inf")
        yield
