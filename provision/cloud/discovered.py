"""Calls to the APIs that Google's library builds from discovery documents, with their errors turned into ours."""

import http.client
from typing import Any

import google.auth.exceptions
import google_auth_httplib2
import httplib2
from googleapiclient import discovery
from googleapiclient.errors import HttpError

from provision.cloud import failures
from provision.cloud.failures import CALL_SECONDS, patiently
from provision.errors import TpuvmError

_MOST_PAGES = 10_000


class DiscoveredApi:
    def __init__(self, project: str, credentials: Any, endpoints: dict[str, str | None]) -> None:
        self._project = project
        self._http = google_auth_httplib2.AuthorizedHttp(credentials, http=httplib2.Http(timeout=CALL_SECONDS))
        self._endpoints = endpoints

    def _build(self, api: str, endpoint: str | None = None) -> Any:
        options = {"api_endpoint": endpoint or self._endpoints[api]}
        return discovery.build(api, "v1", http=self._http, static_discovery=True, client_options=options)

    def _execute(self, request: Any) -> Any:
        try:
            return request.execute()
        except HttpError as error:
            raise failures.from_reply(
                error.status_code, error.reason, str(error.error_details), self._project
            ) from error
        except google.auth.exceptions.RefreshError as error:
            raise failures.signed_out(error) from error
        except (
            OSError,
            http.client.HTTPException,
            httplib2.HttpLib2Error,
            google.auth.exceptions.TransportError,
        ) as error:
            raise failures.no_answer(error) from error

    def _read(self, request: Any) -> Any:
        return patiently(lambda: self._execute(request))

    def _items(self, collection: Any, **where: str) -> list[Any]:
        items: list[Any] = []
        request = collection.list(**where)
        for _ in range(_MOST_PAGES):
            page = self._read(request)
            items += page.get("items", [])
            if (request := collection.list_next(request, page)) is None:
                return items
        raise TpuvmError(f"a list of Google's did not end after {_MOST_PAGES} pages")
