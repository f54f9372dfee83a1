from tests.support.bulk import job_fixture  # noqa: F401
