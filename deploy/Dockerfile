# One image for scheduler, workers and job, so that their versions match.
# From the top of the checkout:  docker build -f deploy/Dockerfile -t daskclust .
FROM python:3.11-slim

# rasterio's wheel needs expat from the system, and the slim image has none.
RUN apt-get update && apt-get install -y --no-install-recommends libexpat1 \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md /src/
COPY daskclust /src/daskclust
RUN pip install --no-cache-dir "/src[all]"
COPY --chmod=755 deploy/tls/scheduler.sh deploy/tls/worker.sh deploy/tls/job.sh /usr/local/bin/

# Compiled kernels are cached under HOME, and /tmp is writable whichever user runs the image.
ENV HOME=/tmp DASKCLUST_CERTS=/certs
RUN useradd --uid 1000 --home-dir /tmp daskclust
USER 1000:1000
WORKDIR /data
CMD ["daskclust", "--help"]
