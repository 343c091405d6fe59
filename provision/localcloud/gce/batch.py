"""Several calls in one multipart request, which is how gcloud sends a command that names several resources."""

import asyncio
import email
import json
import re
import secrets
from collections.abc import Awaitable, Callable
from email.message import Message
from http import HTTPStatus

from ..refusals import Json
from ..storage_call import Reply
from .errors import ComputeRefusal

PATH = re.compile(r"/batch/compute/\w+(\?.*)?")
Answer = Callable[[str, str, Message, bytes], Awaitable[tuple[int, Json | str] | None]]
_REQUEST = re.compile(r"(\w+) (\S*/compute/\S+) HTTP/1\.1\r?\n(.*)", re.DOTALL)


async def answer(answer_one: Answer, headers: Message, payload: bytes) -> Reply | None:
    """Each call has the credentials of the whole request. If one loses its reply, all do."""
    whole = email.message_from_bytes(f"Content-Type: {headers.get('Content-Type')}\r\n\r\n".encode() + payload)
    parts = [part for part in whole.walk() if part.get_content_type() == "application/http"]
    requests = [found for part in parts if (found := _REQUEST.match(str(part.get_payload())))]
    if not parts or len(requests) != len(parts):
        return Reply.of(ComputeRefusal("invalid", "A batch is a multipart body of calls to this API.").as_reply(), 400)
    bodies = [str(email.message_from_string(request[3]).get_payload()).strip().encode() for request in requests]
    calls = [answer_one(request[1], request[2], headers, body) for request, body in zip(requests, bodies, strict=True)]
    boundary, content = f"batch_{secrets.token_hex(12)}", ""
    for part, outcome in zip(parts, await asyncio.gather(*calls), strict=True):
        if outcome is None:
            return None
        status, reply = outcome
        content += (
            f"--{boundary}\r\nContent-Type: application/http\r\n"
            f"Content-ID: <response-{part.get('Content-ID', '').strip('<>')}>\r\n\r\n"
            f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\nContent-Type: application/json; charset=UTF-8\r\n\r\n"
            f"{json.dumps(reply)}\r\n"
        )
    content += f"--{boundary}--\r\n"
    return Reply(200, content.encode(), {"Content-Type": f"multipart/mixed; boundary={boundary}"})
