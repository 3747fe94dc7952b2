"""Lets a client that is still sending read its refusal.

A request may be refused long before its body ends. On a kept connection the server discards the
rest. With `Connection: close`, as Python's urllib sends, it hangs up instead, and the client sees
a broken pipe in place of the reason. So the refusal is sent at once, and the hanging up waits.
"""

import anyio
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_PATIENCE_S = 30


class DrainBeforeClosing:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(raw=list(scope.get("headers", [])))
        # A client that sends `Expect` watches for an early answer.
        if headers.get("connection", "").lower() != "close" or "expect" in headers:
            await self._app(scope, receive, send)
            return
        has_more, is_refused = True, False

        async def watched_receive() -> Message:
            nonlocal has_more
            message = await receive()
            has_more = message.get("more_body", False)
            return message

        async def patient_send(message: Message) -> None:
            nonlocal is_refused
            is_refused |= message.get("status", 0) >= 400
            is_last = message["type"] == "http.response.body" and not message.get("more_body")
            if is_refused and is_last:
                await send({**message, "more_body": True})
                with anyio.move_on_after(_PATIENCE_S):
                    while has_more:
                        await watched_receive()
                message = {"type": "http.response.body"}
            await send(message)

        await self._app(scope, watched_receive, patient_send)
