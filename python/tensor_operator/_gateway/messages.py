"""The types of the JSON that comes from the gateway, and from the helper process to its parent."""

from typing import TypedDict


class TaskEntry(TypedDict):
    index: int
    incarnation: str
    endpoint: str
    address: str
    state: str


class JobEntry(TypedDict):
    runtime: str
    replicas: int
    tasks: list[TaskEntry]
    notes: list[dict[str, str]]  # Each has a task's `state`, and the `cause` of that.
    volumes: list[str]


class MembershipDocument(TypedDict):
    """The body of /v1/membership."""

    cluster: str
    namespace: str
    version: str
    generation: int
    suspended: bool
    jobs: dict[str, JobEntry]


class Update(TypedDict, total=False):
    """One line from the helper process. The last four fields come together."""

    problem: str | None
    share: dict[str, list[int]]
    dismissed: bool
    membership: MembershipDocument
    address: str
    proxy: str
    tls: bool
