"""Requests for service accounts, buckets, policies and enabled APIs, with the gcloud commands that do the same."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from accelctl.google.request import Json, Request

#: A lower version would drop the conditions of other people's bindings.
_POLICY_VERSION = 3


class Holder(NamedTuple):
    """Something that has a policy."""

    kind: Literal["project", "bucket", "account"]
    name: str

    def __str__(self) -> str:
        return {"project": "the project ", "bucket": "gs://", "account": ""}[self.kind] + self.name


def _account_path(email: str) -> str:
    """With - for the project, Google answers "denied" for an account that is not there yet, and not "not found"."""
    found = re.fullmatch(r".+@([-a-z0-9]+)(?:\.(.+))?\.iam\.gserviceaccount\.com", email)
    project = ":".join(filter(None, (found[2], found[1]))) if found else "-"
    return f"v1/projects/{project}/serviceAccounts/{email}"


def get_policy(holder: Holder) -> Request:
    if holder.kind == "bucket":
        query = {"optionsRequestedPolicyVersion": str(_POLICY_VERSION)}
        return Request("storage", "GET", f"b/{holder.name}/iam", query)
    if holder.kind == "account":
        query = {"options.requestedPolicyVersion": str(_POLICY_VERSION)}
        return Request("iam", "POST", _account_path(holder.name) + ":getIamPolicy", query, harmless_twice=True)
    body = {"options": {"requestedPolicyVersion": _POLICY_VERSION}}
    return Request("cloudresourcemanager", "POST", f"v1/projects/{holder.name}:getIamPolicy", {}, body, True)


def set_policy(holder: Holder, policy: Json) -> Request:
    """The policy's etag makes a repeat fail rather than undo another's change."""
    if holder.kind == "bucket":
        return Request("storage", "PUT", f"b/{holder.name}/iam", {}, policy, True)
    read = get_policy(holder)
    return read._replace(path=read.path.replace(":get", ":set"), query={}, body={"policy": policy})


def test_permissions(holder: Holder, permissions: Sequence[str]) -> Request:
    """Of a bucket, only the first is asked."""
    if holder.kind == "bucket":
        return Request("storage", "GET", f"b/{holder.name}/iam/testPermissions", {"permissions": permissions[0]})
    read = get_policy(holder)
    path = read.path.replace(":getIamPolicy", ":testIamPermissions")
    return read._replace(path=path, query={}, body={"permissions": list(permissions)})


def has_binding(policy: Json, role: str, member: str) -> bool:
    plain = (each for each in policy.get("bindings", []) if each["role"] == role and "condition" not in each)
    return any(member.lower() in map(str.lower, each.get("members", [])) for each in plain)


def with_binding(policy: Json, role: str, member: str) -> Json:
    bindings = [dict(each) for each in policy.get("bindings", [])]
    plain = next((each for each in bindings if each["role"] == role and "condition" not in each), None)
    if plain is None:
        bindings.append({"role": role, "members": [member]})
    elif member not in plain["members"]:
        plain["members"] = [*plain["members"], member]
    return {**policy, "bindings": bindings}


def binding_command(holder: Holder, role: str, member: str, project: str) -> list[str]:
    group = {
        "project": ["projects", "add-iam-policy-binding", holder.name, "--condition=None"],
        "bucket": ["storage", "buckets", "add-iam-policy-binding", f"gs://{holder.name}"],
        "account": ["iam", "service-accounts", "add-iam-policy-binding", holder.name, f"--project={project}"],
    }
    return ["gcloud", *group[holder.kind], f"--member={member}", f"--role={role}"]


def get_account(email: str) -> Request:
    return Request("iam", "GET", _account_path(email))


def create_account(project: str, name: str, title: str) -> Request:
    body = {"accountId": name, "serviceAccount": {"displayName": title}}
    return Request("iam", "POST", f"v1/projects/{project}/serviceAccounts", {}, body, True)


def get_project(project: str) -> Request:
    return Request("cloudresourcemanager", "GET", f"v1/projects/{project}")


def get_api(project: str, api: str) -> Request:
    return Request("serviceusage", "GET", f"v1/projects/{project}/services/{api}.googleapis.com")


def enable_api(project: str, api: str) -> Request:
    return Request("serviceusage", "POST", get_api(project, api).path + ":enable", {}, {}, True)


def get_bucket(name: str) -> Request:
    return Request("storage", "GET", f"b/{name}")


def create_private_bucket(project: str, name: str, region: str, lifecycle: Json) -> Request:
    body = {
        "name": name,
        "location": region,
        "iamConfiguration": {"uniformBucketLevelAccess": {"enabled": True}, "publicAccessPrevention": "enforced"},
        "lifecycle": lifecycle,
        # Otherwise every checkpoint that is replaced would be billed for a week, and so would deleted secrets be kept.
        "softDeletePolicy": {"retentionDurationSeconds": "0"},
    }
    return Request("storage", "POST", "b", {"project": project}, body, True)
