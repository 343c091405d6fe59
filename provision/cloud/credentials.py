"""Who is calling: a given token, else application default credentials, else gcloud's login."""

import logging
import os
import shutil
import subprocess
import warnings
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

import google.auth
import google.auth.credentials
import google.auth.exceptions
import google.auth.jwt
import google.auth.transport.requests
import google.oauth2.credentials

from provision.cloud.failures import CALL_SECONDS, no_answer, patiently, signed_out
from provision.errors import BadInput
from provision.spec import gcloud

_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_SIGN_IN = "gcloud auth application-default login (or add --local to try tpuvm with no account)"


@dataclass(frozen=True)
class Caller:
    credentials: Any
    account: str | None
    source: str


def _gcloud_token(request: object = None, scopes: object = None) -> tuple[str, datetime]:
    try:
        command = ["gcloud", "auth", "print-access-token", "--quiet"]
        result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=CALL_SECONDS)
    except subprocess.TimeoutExpired as error:
        raise google.auth.exceptions.TransportError("gcloud did not answer") from error
    if result.returncode != 0 or not result.stdout.strip():
        raise google.auth.exceptions.RefreshError(" ".join(result.stderr.split()[:30]))
    # gcloud does not say when the token ends. We ask again soon, and at once if it is refused.
    return result.stdout.strip(), datetime.now(UTC).replace(tzinfo=None) + timedelta(minutes=8)


def _default_caller() -> Caller | None:
    logging.getLogger("google.auth").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            credentials: Any = google.auth.default(scopes=[_SCOPE])[0]
    except google.auth.exceptions.DefaultCredentialsError as error:
        if os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"):
            raise BadInput(f"GOOGLE_APPLICATION_CREDENTIALS cannot be used: {error.args[0]}", hint=_SIGN_IN) from error
        return None
    patiently(lambda: _refresh(credentials))
    account = getattr(credentials, "service_account_email", None) or getattr(credentials, "account", None)
    if not account and (identity := getattr(credentials, "id_token", None)):
        account = google.auth.jwt.decode(identity, verify=False).get("email")
    return Caller(credentials, account or None, "application default credentials")


def _refresh(credentials: Any) -> None:
    try:
        credentials.refresh(google.auth.transport.requests.Request())
    except google.auth.exceptions.TransportError as error:
        raise no_answer(error) from error
    except google.auth.exceptions.RefreshError as error:
        raise signed_out(error) from error


def find_caller() -> Caller:
    account = gcloud.setting("core", "account")
    if token := gcloud.variable("CLOUDSDK_AUTH_ACCESS_TOKEN"):
        return Caller(google.oauth2.credentials.Credentials(token.strip()), account, "CLOUDSDK_AUTH_ACCESS_TOKEN")
    if caller := _default_caller():
        return caller
    if shutil.which("gcloud"):
        try:
            token, expiry = _gcloud_token()
        except google.auth.exceptions.GoogleAuthError as error:
            raise BadInput("no Google credentials were found, and gcloud is not signed in", hint=_SIGN_IN) from error
        credentials = google.oauth2.credentials.Credentials(token, expiry=expiry, refresh_handler=_gcloud_token)
        return Caller(credentials, account, "gcloud's login")
    raise BadInput("no Google credentials were found", hint=f"install gcloud, then: {_SIGN_IN}")
