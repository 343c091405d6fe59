"""Who is calling: a given token, else application default credentials, else gcloud's login, else this VM's account."""

import dataclasses
import functools
import logging
import os
import shutil
import subprocess
import threading
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

import google.auth
import google.auth.compute_engine
import google.auth.credentials
import google.auth.exceptions
import google.auth.impersonated_credentials
import google.auth.jwt
import google.oauth2.credentials

from provision.cloud import transport
from provision.cloud.config import CloudConfig
from provision.cloud.failures import CALL_SECONDS, CloudError, Kind, with_retries
from provision.errors import BadInput

_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_SIGN_IN = "gcloud auth application-default login (or add --local to try tpuvm with no account)"
_VM_ACCOUNT = "this VM's service account"


@dataclass(frozen=True)
class Caller:
    credentials: Any
    account: str | None  # Whoever signed in owns the slices.
    source: str
    impersonated: str | None = None
    login_can_expire: bool = False  # An organisation may limit how long a person's login lasts.

    @property
    def principal(self) -> str | None:
        """The account that Google sees, and so the one that needs the roles."""
        return self.impersonated or self.account


class ReloadingCredentials(google.auth.credentials.Credentials):
    """Credentials that are read again when Google refuses them, so that a wait picks up a renewed login."""

    def __init__(self, current: Any, reload: Callable[[], Any], config: CloudConfig) -> None:
        google.auth.credentials.Credentials.__init__(self)
        self._current = current
        self._reload = reload
        self._lock = threading.Lock()
        self._request = transport.token_request(config)
        self.token, self.expiry = current.token, current.expiry

    @property
    def quota_project_id(self) -> Any:
        return self._current.quota_project_id

    @property
    def universe_domain(self) -> Any:
        return self._current.universe_domain

    def refresh(self, request: object) -> None:
        """Uses our own `request`, since the one that a client library passes lacks gcloud's proxy and CA bundle."""
        with self._lock:
            try:
                self._current.refresh(self._request)
            except google.auth.exceptions.RefreshError as refusal:
                if refusal.retryable:
                    raise
                try:
                    self._current = self._reload()
                except BadInput:
                    raise refusal from None  # There is no login at all now, as in the middle of signing in again.
            self.token, self.expiry = self._current.token, self._current.expiry

    def before_request(self, request: object, method: str, url: str, headers: Any) -> None:
        if not self._current.valid:
            self.refresh(request)
        self._current.before_request(self._request, method, url, headers)


def _impersonation_chain(config: CloudConfig) -> list[str]:
    """gcloud's setting: any delegates, and last the account to act as."""
    chain = config.setting("auth", "impersonate_service_account") or ""
    return [account.strip() for account in chain.split(",") if account.strip()]


def _gcloud_token(config: CloudConfig, request: object = None, scopes: object = None) -> tuple[str, datetime]:
    try:
        command = ["gcloud", "auth", "print-access-token", "--quiet"]
        result = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=CALL_SECONDS,
            env=config.child_env(),
        )
    except subprocess.TimeoutExpired as error:
        raise google.auth.exceptions.TransportError("gcloud did not answer") from error
    if result.returncode != 0 or not result.stdout.strip():
        raise google.auth.exceptions.RefreshError(" ".join(result.stderr.split()[:30]))
    # gcloud does not say when the token ends. We ask again soon, and at once if it is refused.
    return result.stdout.strip(), datetime.now(UTC).replace(tzinfo=None) + timedelta(minutes=8)


def _gcloud_caller(config: CloudConfig) -> Caller | None:
    if not shutil.which("gcloud"):
        return None
    try:
        token, expiry = _gcloud_token(config)
    except google.auth.exceptions.GoogleAuthError:
        return None
    renew = functools.partial(_gcloud_token, config)
    credentials = google.oauth2.credentials.Credentials(token, expiry=expiry, refresh_handler=renew)
    account = config.setting("core", "account")
    is_person = not (account or "").endswith(".gserviceaccount.com")
    return Caller(credentials, account, "gcloud's login", login_can_expire=is_person)


def _default_credentials() -> Any:
    logging.getLogger("google.auth").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), transport.translated_errors():
            return google.auth.default(scopes=[_SCOPE])[0]
    except google.auth.exceptions.DefaultCredentialsError as error:
        if os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"):
            raise BadInput(f"GOOGLE_APPLICATION_CREDENTIALS cannot be used: {error.args[0]}", hint=_SIGN_IN) from error
        return None


def _refresh(credentials: Any, config: CloudConfig) -> None:
    with transport.translated_errors():
        credentials.refresh(transport.token_request(config))


def _impersonate(credentials: Any, chain: list[str], config: CloudConfig) -> Any:
    *delegates, account = chain
    url = None
    if endpoint := config.endpoint("iamcredentials"):
        if not endpoint.startswith("https://"):
            raise BadInput(f"gcloud's api_endpoint_overrides/iamcredentials must be an https:// URL, not {endpoint}")
        url = f"{endpoint.rstrip('/')}/v1/projects/-/serviceAccounts/{account}:generateAccessToken"
    impersonated = google.auth.impersonated_credentials.Credentials(
        credentials,
        target_principal=account,
        target_scopes=[_SCOPE],
        delegates=[f"projects/-/serviceAccounts/{delegate}" for delegate in delegates],
        iam_endpoint_override=url,
    )
    try:
        _refresh(impersonated, config)
    except CloudError as error:
        if error.kind is Kind.SIGNED_OUT:
            error.hint = (
                f"ask for roles/iam.serviceAccountTokenCreator on {account}, "
                "or: gcloud config unset auth/impersonate_service_account"
            )
        raise
    return impersonated


def _library_caller(credentials: Any, source: str, config: CloudConfig) -> Caller:
    _refresh(credentials, config)
    account = getattr(credentials, "service_account_email", None) or getattr(credentials, "account", None)
    if not account and (identity := getattr(credentials, "id_token", None)):
        account = google.auth.jwt.decode(identity, verify=False).get("email")
    is_person = isinstance(credentials, google.oauth2.credentials.Credentials)
    chain = _impersonation_chain(config)
    if chain and chain[-1] != account:
        credentials = _impersonate(credentials, chain, config)
    return Caller(credentials, account or None, source, login_can_expire=is_person)


def _signed_in_caller(config: CloudConfig, *, allow_vm_account: bool) -> Caller:
    default = _default_credentials()
    on_vm = isinstance(default, google.auth.compute_engine.Credentials)
    if default and not on_vm:
        return _library_caller(default, "application default credentials", config)
    # A VM's own account seldom has the scope for TPUs, so someone who signed in to gcloud there comes first.
    if (not on_vm or config.setting("core", "account")) and (caller := _gcloud_caller(config)):
        return caller
    if on_vm and allow_vm_account:
        return _library_caller(default, _VM_ACCOUNT, config)
    if shutil.which("gcloud"):
        raise BadInput("no Google credentials were found, and gcloud is not signed in", hint=_SIGN_IN)
    raise BadInput("no Google credentials were found", hint=f"install gcloud, then: {_SIGN_IN}")


def find_caller(config: CloudConfig) -> Caller:
    if token := config.access_token:
        credentials = google.oauth2.credentials.Credentials(token.strip())
        caller = Caller(credentials, config.setting("core", "account"), "CLOUDSDK_AUTH_ACCESS_TOKEN")
    else:
        found = with_retries(lambda: _signed_in_caller(config, allow_vm_account=True))

        def reload() -> Any:
            # A person's expired login must not turn into the VM's account in the middle of a command.
            return _signed_in_caller(config, allow_vm_account=found.source == _VM_ACCOUNT).credentials

        caller = dataclasses.replace(found, credentials=ReloadingCredentials(found.credentials, reload, config))
    if chain := _impersonation_chain(config):
        return dataclasses.replace(caller, impersonated=chain[-1], source=f"{caller.source}, acting as {chain[-1]}")
    return caller
