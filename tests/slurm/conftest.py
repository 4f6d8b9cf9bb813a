from tests.rules.conftest import catalogue  # noqa: F401
