# Each target does its own set-up. See the README.

TOOLS := hack/with-tools
IMAGES := build/images/tensor-operator.tar build/images/tensor-worker.tar
DRIVER := build/images/tensor-driver.tar
TARGETS := tensor-operator tensor-gateway tensor-worker kubectl-tensor

.PHONY: build images dist up down demo bench lint test test-full test-tools host clean
.NOTPARALLEL:

build:
	@$(TOOLS) build hack/build build $(TARGETS)

host:
	@hack/prepare-host $(PACKAGES)

images: host build
	@$(MAKE) --no-print-directory --silent $(IMAGES) $(DRIVER)

build/images/tensor-operator.tar: build/bin/tensor-operator build/bin/tensor-gateway
build/images/tensor-worker.tar: build/bin/tensor-worker build/bin/libtensor-s3.so
$(IMAGES): build/images/tensor-%.tar: Dockerfile hack/stage-image hack/stage-libraries hack/inventory.py
	@$(TOOLS) build hack/build-image $* localhost/tensor-$*:dev $@ $(filter build/bin/%,$^)

$(DRIVER): Dockerfile hack/stage-driver hack/inventory.py hack/environments/driver.yml \
  python/pyproject.toml $(shell find python/tensor_operator -name '*.py')
	@$(TOOLS) driver hack/build-image driver localhost/tensor-driver:dev $@

dist: build
	@$(TOOLS) driver,build,dist hack/dist

up: images
	@$(TOOLS) kubernetes e2e/up

down:
	@e2e/local-cluster down

demo: images
	@$(TOOLS) kubernetes,python e2e/demo

bench: images
	@PYTHONPATH=e2e:python:python/tests $(TOOLS) kubernetes,python python e2e/bench/main.py $(ARGS)

lint: build
	@$(TOOLS) build,kubernetes,python,lint hack/lint

lint test test-full: TARGETS := all
test-tools test test-full: PACKAGES := chromium git lua5.1 qemu-user
test-tools: host
	@$(TOOLS) lint,driver,build,kubernetes,python,storage,dist true

test test-full: test-tools images
	@$(TOOLS) lint,build,kubernetes,python hack/test $(if $(filter test-full,$@),--full)

clean:
	rm -rf build
