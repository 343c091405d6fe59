"""Who may come in: OAuth tokens, OS Login, and the keys that a worker takes."""

import hashlib
import re
import secrets
import time

from .refusals import Json
from .server import Call, Route
from .world import Node, World

# What a worker's service account gets from the metadata server. It opens nothing in the local cloud itself, so
# anyone may have it; an emulated bucket can choose to honour it.
WORKER_TOKEN = "local-worker"
WORKER_TOKEN_PATH = "/computeMetadata/v1/instance/service-accounts/default/token"


def worker_token(call: Call) -> Json:
    return {"access_token": WORKER_TOKEN, "token_type": "Bearer", "expires_in": 3600}


def issue_token(call: Call) -> Json:
    token, lifetime = secrets.token_urlsafe(24), 3600
    call.world.issued_tokens[token] = time.time() + lifetime
    return {"access_token": token, "token_type": "Bearer", "expires_in": int(lifetime)}


def _username(account: str) -> str:
    return re.sub(r"[^a-z0-9]", "_", account.lower())[:32]


def login_profile(call: Call, account: str) -> Json:
    if account not in call.world.login_keys:
        return {"name": account}
    keys = {hashlib.sha256(key.encode()).hexdigest(): {"key": key} for key in call.world.login_keys[account]}
    posix = [{"primary": True, "username": _username(account), "operatingSystemType": "LINUX"}]
    return {"name": account, "posixAccounts": posix, "sshPublicKeys": keys}


def import_key(call: Call, account: str) -> Json:
    call.world.login_keys.setdefault(account, set()).add(call.body["key"])
    return {"loginProfile": login_profile(call, account)}


def authorized_keys(world: World, node: Node, login: str) -> list[str]:
    """Under OS Login, metadata keys count for nothing, as on Compute Engine."""
    own, project = node.body.get("metadata", {}), world.project(node.project).metadata
    if login == "root" or not re.fullmatch(r"[A-Za-z0-9_][\w.-]{0,31}", login):
        return []
    if own.get("enable-oslogin", project.get("enable-oslogin", "")).lower() == "true":
        return [key for account, keys in world.login_keys.items() if _username(account) == login for key in keys]
    lines = [*own.get("ssh-keys", "").splitlines(), *project.get("ssh-keys", "").splitlines()]
    return [line.partition(":")[2] for line in lines if line.partition(":")[0] == login]


ROUTES: list[Route] = [
    ("POST", "/token", issue_token),
    ("GET", WORKER_TOKEN_PATH, worker_token),
    ("GET", r"/v1/users/([^/]+)/loginProfile", login_profile),
    ("POST", r"/v1/users/([^/]+):importSshPublicKey", import_key),
]
