"""What start-up hands to the runtime."""

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Services:
    """Where everything is, once it is running. By then this process is connected to Ray."""

    app_location: str
    """For `load_app`, in any process."""
    database_url: str = field(repr=False)
    blob_url: str
    """`s3://BUCKET/PREFIX`, or the absolute path of a folder."""
    admin_token: str = field(repr=False)
    developer_token: str = field(repr=False)
    dashboard_url: str | None
    exclusive: bool
    """The database is the embedded one, so no other process can hold a lease."""
