# Each target does its own set-up. See the README.

TOOLS := scripts/with-tools
IMAGES := build/images/tensor-operator.tar build/images/tensor-worker.tar
TARGETS := tensor-operator tensor-gateway tensor-worker kubectl-tensor

.PHONY: build images up down demo bench lint test test-full host clean
.NOTPARALLEL:

build:
	@$(TOOLS) build scripts/build build $(TARGETS)

host:
	@scripts/prepare-host $(PACKAGES)

images: host build
	@$(MAKE) --no-print-directory --silent $(IMAGES)

build/images/tensor-operator.tar: build/bin/tensor-operator build/bin/tensor-gateway
build/images/tensor-worker.tar: build/bin/tensor-worker
$(IMAGES): build/images/tensor-%.tar: Dockerfile scripts/stage-image
	@$(TOOLS) build scripts/build-image $* $(filter build/bin/%,$^)

up: images
	@$(TOOLS) kubernetes e2e/up

down:
	@e2e/local-cluster down

demo: images
	@$(TOOLS) kubernetes,python e2e/demo

bench: images
	@PYTHONPATH=e2e:python $(TOOLS) kubernetes,python python bench/main.py $(ARGS)

lint: build
	@$(TOOLS) build,kubernetes,python,lint scripts/lint

lint test test-full: TARGETS := all
test test-full: PACKAGES := chromium
test test-full: host build images
	@$(TOOLS) lint,build,kubernetes,python scripts/test $(if $(filter test-full,$@),--full)

clean:
	rm -rf build
