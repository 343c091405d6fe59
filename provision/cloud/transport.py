"""The one HTTP stack under every Google API: its proxy, its CA bundle, and its errors turned into ours."""

import contextlib
import functools
import os
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

import google.auth.exceptions
import requests
from google.api_core import exceptions
from google.auth.transport.requests import AuthorizedSession, Request

from provision.cloud import failures
from provision.cloud.config import LOOPBACK, CloudConfig
from provision.cloud.failures import CALL_SECONDS, CloudError, Kind
from provision.errors import BadInput
from provision.polling import Wait

# Each is Google's reason codes, and the sentences that its older front ends send with no code.
_UNUSABLE_PROJECT = re.compile(
    r"SERVICE_DISABLED|USER_PROJECT_DENIED|CONSUMER_INVALID|required permission to use project|API has not been used in"
)
_NARROW_SCOPES = re.compile(r"ACCESS_TOKEN_SCOPE_INSUFFICIENT|insufficient authentication scopes")


def _ca_bundle(config: CloudConfig) -> str | None:
    sources = {
        "REQUESTS_CA_BUNDLE": config.variables.get("REQUESTS_CA_BUNDLE"),
        "CURL_CA_BUNDLE": config.variables.get("CURL_CA_BUNDLE"),
        "gcloud's core/custom_ca_certs_file": config.setting("core", "custom_ca_certs_file"),
    }
    for source, path in sources.items():
        if path and not os.path.exists(path):
            raise BadInput(f"{source} names {path}, which does not exist", hint="correct it, or unset it")
        if path:
            return path
    return None


def _gcloud_proxy(config: CloudConfig) -> str | None:
    address, port = config.setting("proxy", "address"), config.setting("proxy", "port")
    if config.setting("proxy", "type") != "http" or not address or not port:
        return None
    login = ""
    if username := config.setting("proxy", "username"):
        password = config.setting("proxy", "password") or ""
        login = f"{quote(username, safe='')}:{quote(password, safe='')}@"
    return f"http://{login}{address}:{port}"


def configure(session: requests.Session, config: CloudConfig) -> None:
    """Give a session gcloud's proxy and CA bundle. The variables that `requests` reads still come first."""
    session.verify = _ca_bundle(config) or True
    if proxy := _gcloud_proxy(config):
        session.proxies["https"] = proxy
    if config.local:
        # A proxy cannot reach our loopback address. An entry for one host beats the proxy variables.
        session.proxies.update({f"http://{LOOPBACK}": "", f"https://{LOOPBACK}": ""})
    # With no `auth` of its own, a session replaces our token with the `default` login of ~/.netrc.
    session.auth = lambda request: request


def token_request(config: CloudConfig) -> Any:
    """What google-auth fetches tokens with."""
    session = requests.Session()
    configure(session, config)
    return functools.partial(Request(session), timeout=CALL_SECONDS)


def authorized_session(credentials: Any, config: CloudConfig) -> Any:
    session = AuthorizedSession(credentials)
    configure(session, config)
    return session


@contextlib.contextmanager
def translated_errors(project: str = "PROJECT", credentials: Any = None, refusal_hint: str = "") -> Iterator[None]:
    """Raise whatever a call to Google fails with as a `CloudError`, whose kind decides whether it is retried."""
    try:
        with Wait(failures.API_ANSWER):
            yield
    except exceptions.GoogleAPICallError as error:
        raise _from_reply(error, project, getattr(credentials, "quota_project_id", None), refusal_hint) from error
    except google.auth.exceptions.RefreshError as error:
        if error.retryable:
            raise failures.no_answer(error) from error
        raise failures.signed_out(error) from error
    except (requests.RequestException, google.auth.exceptions.TransportError) as error:
        raise _from_network(error) from error


def _from_reply(error: Any, project: str, quota_project: str | None, refusal_hint: str) -> CloudError:
    # The library puts the method and the address in front of what Google said.
    message = re.sub(r"^[A-Z]+ https?://\S+ ", "", str(error.message))
    reasons = f"{error.details} {error.errors}"
    failure = failures.from_reply(error.code or 500, message, reasons, project)
    if refusal_hint and failure.kind in (Kind.FORBIDDEN, Kind.NOT_FOUND, Kind.REFUSED):
        failure.hint = refusal_hint
    if _NARROW_SCOPES.search(f"{message} {reasons}"):
        failure.hint = (
            "the credentials lack the cloud-platform scope, and no role makes up for that: run `gcloud auth "
            "application-default login`, or give this VM the scope with `gcloud compute instances "
            "set-service-account VM --scopes cloud-platform` while it is stopped"
        )
    elif _UNUSABLE_PROJECT.search(f"{message} {reasons}") and quota_project not in (None, project):
        fix = f"gcloud auth application-default set-quota-project {project}"
        if os.environ.get("GOOGLE_CLOUD_QUOTA_PROJECT"):
            fix = "unset GOOGLE_CLOUD_QUOTA_PROJECT"
        hint = f"your credentials name {quota_project} as their quota project: {fix}"
        failure.hint = f"{hint}\nif it still fails: {failure.hint}" if failure.kind is Kind.API_DISABLED else hint
    return failure


def _from_network(error: Exception) -> CloudError:
    # google-auth wraps what `requests` raised while it fetched a token.
    cause = error.__cause__ if isinstance(error.__cause__, requests.RequestException) else error
    failure = failures.no_answer(cause)
    if isinstance(cause, requests.exceptions.SSLError):
        failure.hint = "if a proxy inspects TLS on this network, set REQUESTS_CA_BUNDLE to a file with its certificate"
    elif isinstance(cause, requests.exceptions.ProxyError):
        failure.hint = "check the proxy that HTTPS_PROXY or `gcloud config list proxy/` names"
    return failure
