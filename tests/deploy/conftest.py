from tests.servers import s3  # noqa: F401
