"""What load balancers and Prometheus ask."""

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import generate_latest

from betahat.api.dependencies import READ, ServiceDep
from betahat.api.metrics import registry_of
from betahat.api.schemas.resources import Health

router = APIRouter(tags=["Probes"])


@router.get("/metrics", summary="Get the metrics for Prometheus", response_class=PlainTextResponse, dependencies=READ)
def metrics(service: ServiceDep) -> Response:
    return Response(generate_latest(registry_of(service)), media_type="text/plain; version=0.0.4; charset=utf-8")


@router.get("/healthz", summary="Whether the process is up")
async def healthz() -> Health:
    return Health(status="ok")


@router.get("/readyz", summary="Whether the database answers and has room")
def readyz(service: ServiceDep) -> Health:
    service.database.check()
    return Health(status="ok")
