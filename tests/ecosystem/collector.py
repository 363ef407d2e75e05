"""Receives what OpenTelemetry's OTLP exporter sends, and reads it with OpenTelemetry's own protobuf types."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.services import until


def attributes(span):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in span.attributes}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/v1/traces":
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
                self.server.spans += [span for scope in resource.scope_spans for span in scope.spans]
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


class Collector(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.spans = f"http://127.0.0.1:{self.server_port}", []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def trace(self, turn_id, size):
        """The spans of a Turn's trace, once there are at least `size`."""

        def found():
            ids = {each.trace_id for each in self.spans if attributes(each).get("agentruntime.turn.id") == turn_id}
            return [each for each in self.spans if each.trace_id in ids]

        until(lambda: len(found()) >= size, timeout=60)
        return found()
