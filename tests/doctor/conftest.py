from tests.environments.conftest import catalogue, environment, index, machine  # noqa: F401
