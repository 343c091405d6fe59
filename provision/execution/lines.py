"""Cut a stream into whole lines, so that workers never garble one another's."""

LONGEST = 1 << 16


class Lines:
    """`\\r` ends a line too, so progress bars show as they go. A line with no end is cut at 64 KiB."""

    def __init__(self) -> None:
        self._partial = b""
        self._after_return = False

    def feed(self, chunk: bytes) -> list[bytes]:
        text = self._partial + (chunk.removeprefix(b"\n") if self._after_return else chunk)
        self._after_return = chunk.endswith(b"\r")
        *whole, self._partial = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n").split(b"\n")
        if len(self._partial) >= LONGEST:
            whole += self.finish()
        return whole

    def finish(self) -> list[bytes]:
        last, self._partial = self._partial, b""
        return [last] if last else []
