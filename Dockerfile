# docker build --target operator -t tensor-operator .
# docker build --target worker -t tensor-worker .
#
# `make images` replaces the builder stage with the local build.
FROM condaforge/miniforge3 AS builder
WORKDIR /source
COPY environment.yml .
COPY hack/with-tools hack/
RUN hack/with-tools build true
COPY . .
RUN hack/with-tools build hack/build build tensor-operator tensor-gateway tensor-worker && \
    hack/with-tools build hack/stage-image /stage/operator build/bin/tensor-operator build/bin/tensor-gateway && \
    hack/with-tools build hack/stage-image /stage/worker build/bin/tensor-worker build/bin/libtensor-s3.so

FROM scratch AS worker
COPY --from=builder /stage/worker/ /
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/tensor-worker"]

FROM scratch AS operator
COPY --from=builder /stage/operator/ /
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/tensor-operator"]
