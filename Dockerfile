FROM python:3.11-slim AS build
WORKDIR /source
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
# LOCK=dask adds that extra.
ARG LOCK=runtime
COPY requirements/$LOCK.txt requirements/
RUN python -m venv /opt/betahat \
 && /opt/betahat/bin/pip install --quiet --require-hashes -r requirements/$LOCK.txt
COPY pyproject.toml README.md LICENSE ./
COPY models models
COPY service service
RUN /opt/betahat/bin/pip install --quiet --no-deps --no-build-isolation .

FROM python:3.11-slim
RUN useradd --uid 10001 --create-home betahat && install -d -o betahat -m 700 /data /datasets
COPY --from=build /opt/betahat /opt/betahat
COPY examples /opt/betahat/examples
# Off loopback, the server starts only with an API key or BETAHAT_NO_AUTH: see docs/operations.md.
ENV PATH=/opt/betahat/bin:$PATH BETAHAT_HOST=0.0.0.0 BETAHAT_PORT=8000 BETAHAT_DATA_DIR=/data BETAHAT_LOG_FORMAT=json
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=30s --timeout=10s --start-period=30s \
  CMD ["python", "-c", "import http.client as h, os; c = h.HTTPConnection('127.0.0.1', int(os.environ['BETAHAT_PORT'])); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["betahat"]
CMD ["serve"]
