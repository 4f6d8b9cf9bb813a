from tests.remote.conftest import box  # noqa: F401
