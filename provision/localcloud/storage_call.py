"""One request to Cloud Storage: who makes it, what they may do, and the reply's shape."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from email.message import Message

from .buckets import ACCESS, Bucket, Content, StorageRefusal
from .refusals import Json
from .world import World

USER, WORKERS = "user", "workers"


@dataclass(frozen=True)
class Reply:
    status: int
    content: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, body: Json, status: int = 200) -> "Reply":
        return cls(status, json.dumps(body).encode(), {"Content-Type": "application/json; charset=UTF-8"})


@dataclass(frozen=True)
class StorageCall:
    world: World
    caller: str  # This is USER or WORKERS.
    base: str  # This is the address by which the caller reached the API.
    query: dict[str, str]
    headers: Message
    payload: bytes

    @property
    def body(self) -> Json:
        return dict(json.loads(self.payload or b"{}") or {})

    def permissions(self, bucket: Bucket) -> frozenset[str]:
        conditions = self.world.conditions
        if self.caller == USER:
            return ACCESS[bucket.access.get(USER, "admin")][1] - set(conditions.denied)
        return ACCESS[bucket.access.get(WORKERS, "none" if conditions.powerless_workers else "write")][1]

    def bucket(self, name: str, *needed: str) -> Bucket:
        """The bucket, if the caller has the permissions, which are given without their `storage.`."""
        if name not in self.world.buckets:
            raise StorageRefusal(404, "notFound", "The specified bucket does not exist.")
        bucket = self.world.buckets[name]
        for permission in (f"storage.{suffix}" for suffix in needed):
            if permission not in self.permissions(bucket):
                who = "The caller" if self.caller == USER else "The worker's service account"
                raise StorageRefusal(
                    403,
                    "forbidden",
                    f"{who} does not have {permission} access to the Google Cloud Storage bucket. "
                    f"Permission '{permission}' denied on resource (or it may not exist).",
                )
        return bucket

    def new_content(self) -> Content:
        return Content(self.world.folder / "objects")

    def store(self, bucket_name: str, name: str, fields: Json, content: Content) -> Json:
        """Make the content an object, or discard it. As on Google, replacing one takes the right to delete."""
        try:
            bucket = self.bucket(bucket_name, "objects.create")
            bucket.check_preconditions(name, self.query)
            if name in bucket.objects:
                self.bucket(bucket_name, "objects.delete")
            return bucket.store(name, fields, content)
        except StorageRefusal:
            content.path.unlink()
            raise


# A route is a method, a path pattern and a handler, which gets the call and the pattern's groups, unquoted.
StorageRoute = tuple[str, str, Callable[..., Json | Reply]]
