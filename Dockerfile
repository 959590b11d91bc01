# docker build --target operator -t tensor-operator .
# docker build --target worker -t tensor-worker .
# docker build --target driver -t tensor-driver .
# docker build --target gpu-worker -t tensor-gpu-worker .
#
# `make images` and `make gpu-image` replace the builder stages with the local build. Every stage is
# x86-64, on an Arm machine too, as libtensorflow is.
ARG BASE=debian:12-slim

FROM --platform=linux/amd64 $BASE AS builder
WORKDIR /source
COPY environment.yml .
COPY hack/with-tools hack/install-packages hack/progress hack/create_environment.py hack/
RUN hack/with-tools build true
COPY . .
RUN hack/with-tools build hack/build build tensor-operator tensor-gateway tensor-worker && \
    hack/with-tools build hack/stage-image /stage/operator build/bin/tensor-operator build/bin/tensor-gateway && \
    hack/with-tools build hack/stage-image /stage/worker build/bin/tensor-worker build/bin/libtensor-s3.so

FROM --platform=linux/amd64 scratch AS worker
COPY --from=builder /stage/worker/ /
# TensorFlow reads this as it is loaded, before the worker could set it. See docs/worker.md.
ENV TF_ENABLE_ONEDNN_OPTS=1
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/tensor-worker"]

FROM --platform=linux/amd64 $BASE AS gpu-builder
WORKDIR /source
COPY environment.yml .
COPY hack/with-tools hack/install-packages hack/progress hack/create_environment.py hack/with-gpu-wheels hack/
COPY hack/environments/gpu-wheels.txt hack/environments/
RUN hack/with-tools build hack/with-gpu-wheels true
COPY . .
RUN hack/with-tools build hack/with-gpu-wheels hack/build build/gpu tensor-worker && \
    hack/with-tools build hack/with-gpu-wheels hack/stage-image /stage/gpu-worker \
      build/gpu/bin/tensor-worker build/gpu/bin/libtensor-s3.so

FROM --platform=linux/amd64 scratch AS gpu-worker
COPY --from=gpu-builder /stage/gpu-worker/ /
ENV TF_ENABLE_ONEDNN_OPTS=1
# A node puts its driver's libraries into one of these folders.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64:/usr/lib64:/usr/lib/x86_64-linux-gnu
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility CUDA_CACHE_PATH=/tmp/cuda
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/tensor-worker"]

FROM --platform=linux/amd64 $BASE AS driver-builder
WORKDIR /source
COPY hack/ hack/
RUN hack/with-tools driver true
COPY python/ python/
RUN hack/with-tools driver hack/stage-driver /stage/driver

# `start` runs a user's script in this one.
FROM --platform=linux/amd64 scratch AS driver
COPY --from=driver-builder /stage/driver/ /
ENV PATH=/opt/python/bin:/bin LANG=C.UTF-8
USER 65532:65532
CMD ["python3"]

FROM --platform=linux/amd64 scratch AS operator
COPY --from=builder /stage/operator/ /
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/tensor-operator"]
