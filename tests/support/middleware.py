"""Middleware for either API, made of two functions."""

from minos_bridge import minos, upstream


def _same(value):
    return value


class UpstreamMiddleware(upstream.DecisionClient):
    """Edits the call on its way in and the response on its way out, and answers on the request that it was given."""

    def __init__(self, inner, *, request=_same, options=_same, response=_same):
        self.inner, self._request, self._options, self._response = inner, request, options, response

    async def get_response(self, request, options=None):
        sent = self._request(request)
        response = await self.inner.get_response(sent, self._options(options and options.clone()))
        return self._response(response if sent is request else response.replace(request=request))

    def get_service(self, service_type, key=None):
        return self.inner.get_service(service_type, key)


class MinosMiddleware(minos.DecisionClient):
    """The same for the Minos API."""

    def __init__(self, inner, *, request=_same, result=_same):
        self.inner, self._request, self._result = inner, request, result

    async def evaluate(self, request):
        result = await self.inner.evaluate(self._request(request))
        if isinstance(result, minos.DecisionResponse) and result.questions.keys() == request.questions.keys():
            result = self._result(result)
            return result if isinstance(result, minos.DecisionError) else result.replace(questions=request.questions)
        return self._result(result)

    def get_service(self, service_type, key=None):
        return self.inner.get_service(service_type, key)
