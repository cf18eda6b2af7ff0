from tests.support.uv_projects import team, uv  # noqa: F401
