from tests.servers import s3, tls_cluster  # noqa: F401
