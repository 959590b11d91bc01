# docker build --target operator -t tensor-operator .
# docker build --target worker -t tensor-worker .
# docker build --target driver -t tensor-driver .
# docker build --target gpu-worker --build-arg TENSORFLOW_BUILD=cuda -t tensor-gpu-worker .
#
# `make images` replaces the builder stages with the local build. Every stage is x86-64, on an Arm
# machine too, as libtensorflow is.
ARG BASE=debian:12-slim

FROM --platform=linux/amd64 $BASE AS builder
ARG TENSORFLOW_BUILD=
WORKDIR /source
COPY environment.yml .
COPY hack/with-tools hack/install-packages hack/progress hack/create_environment.py hack/
RUN hack/with-tools build true
COPY . .
RUN hack/with-tools build hack/build build tensor-operator tensor-gateway tensor-worker && \
    hack/with-tools build hack/stage-image /stage/operator build/bin/tensor-operator build/bin/tensor-gateway && \
    hack/with-tools build hack/stage-image /stage/worker build/bin/tensor-worker build/bin/libtensor-s3.so

# TensorFlow opens CUDA's libraries and compiler as it runs, so this image keeps the whole builder.
FROM builder AS gpu-worker
RUN ln -s "$(hack/with-tools build printenv BUILD_PREFIX)" /opt/tools && \
    cp /stage/worker/usr/share/doc/THIRD-PARTY-NOTICES.txt /usr/share/doc/
ENV PATH=/opt/tools/bin:/usr/bin LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    XLA_FLAGS=--xla_gpu_cuda_data_dir=/opt/tools CUDA_CACHE_PATH=/tmp/cuda \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility TF_ENABLE_ONEDNN_OPTS=1
USER 65532:65532
ENTRYPOINT ["/source/build/bin/tensor-worker"]

FROM --platform=linux/amd64 scratch AS worker
COPY --from=builder /stage/worker/ /
# TensorFlow reads this as it is loaded, before the worker could set it. See docs/worker.md.
ENV TF_ENABLE_ONEDNN_OPTS=1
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
