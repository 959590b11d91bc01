# docker build --target operator -t tensor-operator .
# docker build --target worker -t tensor-worker .
#
# `make images` replaces the builder stage with the local build.
FROM condaforge/miniforge3 AS builder
WORKDIR /source
COPY environment.yml .
COPY scripts/with-tools scripts/
RUN scripts/with-tools build true
COPY . .
RUN scripts/with-tools build scripts/build build tensor-operator tensor-gateway tensor-worker && \
    scripts/with-tools build scripts/stage-image /stage/operator build/bin/tensor-operator build/bin/tensor-gateway && \
    scripts/with-tools build scripts/stage-image /stage/worker build/bin/tensor-worker

FROM scratch AS worker
COPY --from=builder /stage/worker/ /
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/tensor-worker"]

FROM scratch AS operator
COPY --from=builder /stage/operator/ /
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/tensor-operator"]
