# Each target does its own set-up. See the README.

TOOLS := hack/with-tools
IMAGES := build/images/tensor-operator.tar build/images/tensor-worker.tar
DRIVER := build/images/tensor-driver.tar
GPU_IMAGE := build/images/tensor-gpu-worker.tar
WITH_WHEELS := $(TOOLS) build hack/with-gpu-wheels
# `make dist GPU=no` leaves that image out of the release.
GPU := yes
TARGETS := tensor-operator tensor-gateway tensor-worker kubectl-tensor

.PHONY: build images archives gpu-image dist up down demo bench lint quick test test-full test-tools host clean
.NOTPARALLEL:

build:
	@$(TOOLS) build hack/build build $(TARGETS)

host:
	@hack/prepare-host $(PACKAGES)

images: host archives

archives: build
	@$(MAKE) --no-print-directory --silent $(IMAGES) $(DRIVER)

build/images/tensor-operator.tar: build/bin/tensor-operator build/bin/tensor-gateway
build/images/tensor-worker.tar: build/bin/tensor-worker build/bin/libtensor-s3.so
$(IMAGES): build/images/tensor-%.tar: Dockerfile hack/stage-image hack/stage-libraries hack/inventory.py
	@$(TOOLS) build hack/build-image $* localhost/tensor-$*:dev $@ $(filter build/bin/%,$^)

$(DRIVER): Dockerfile hack/stage-driver hack/inventory.py hack/environments/driver.yml \
  python/pyproject.toml $(shell find python/tensor_operator -name '*.py')
	@$(TOOLS) driver hack/build-image driver localhost/tensor-driver:dev $@

gpu-image:
	@$(WITH_WHEELS) hack/build build/gpu tensor-worker
	@$(MAKE) --no-print-directory --silent $(GPU_IMAGE)

# Ninja makes these, which a dry run skips.
build/gpu/bin/%: ;
$(GPU_IMAGE): build/gpu/bin/tensor-worker build/gpu/bin/libtensor-s3.so Dockerfile hack/stage-image \
  hack/stage-libraries hack/stage-cuda hack/inventory.py hack/environments/gpu-wheels.txt
	@$(WITH_WHEELS) hack/build-image gpu-worker localhost/tensor-gpu-worker:dev $@ $(filter build/gpu/%,$^)

dist: archives $(if $(filter no,$(GPU)),,gpu-image)
	@$(TOOLS) driver,build,dist $(if $(filter no,$(GPU)),,hack/with-gpu-wheels) hack/dist

up: images
	@$(TOOLS) kubernetes hack/up

down:
	@hack/local-cluster down

demo: images
	@$(TOOLS) kubernetes,python hack/demo

bench: images
	@PYTHONPATH=tests:python $(TOOLS) kubernetes,python python tests/bench/main.py $(ARGS)

lint: build
	@$(TOOLS) build,kubernetes,python,lint hack/lint

quick: host build
	@$(TOOLS) lint,build,kubernetes,python hack/test --quick

lint quick test test-full: TARGETS := all
test-tools test test-full: PACKAGES := chromium git lua5.1 qemu-user
test-tools: host
	@$(TOOLS) lint,driver,build,kubernetes,python,storage,dist true

test-full: gpu-image
test test-full: test-tools images
	@$(TOOLS) lint,build,kubernetes,python hack/test $(if $(filter test-full,$@),--full) $(PARTS)

clean:
	rm -rf build
