"""libtpu's metrics service, built from tpu-info's own protos."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import grpc
from tpu_info.metrics import MetricName
from tpu_info.proto import tpu_metric_service_pb2 as messages
from tpu_info.proto import tpu_metric_service_pb2_grpc as services


@contextlib.contextmanager
def serving_metrics(lab, worker, duty_cycle, devices_per_chip=2):
    """Four chips whose devices each use 4 of 16 GiB. `duty_cycle` is called for each reading."""

    class Service(services.RuntimeMetricServiceServicer):
        def GetRuntimeMetric(self, request, context):
            gauge, rows = {
                MetricName.TOTAL_MEMORY.value: ({"as_int": 16 << 30}, 4 * devices_per_chip),
                MetricName.MEMORY_USAGE.value: ({"as_int": 4 << 30}, 4 * devices_per_chip),
                MetricName.DUTY_CYCLE_PCT.value: ({"as_double": duty_cycle()}, 4),
            }[request.metric_name]
            metrics = [{"attribute": {"value": {"int_attr": row}}, "gauge": gauge} for row in range(rows)]
            return messages.MetricResponse(metric={"metrics": metrics})

    port = lab.inspect()["workers"]["lab"][worker]["variables"]["TPU_RUNTIME_METRICS_PORTS"]
    server = grpc.server(ThreadPoolExecutor(1))
    services.add_RuntimeMetricServiceServicer_to_server(Service(), server)
    server.add_secure_port(f"127.0.0.1:{port}", grpc.local_server_credentials())
    server.start()
    try:
        yield
    finally:
        server.stop(0).wait()
