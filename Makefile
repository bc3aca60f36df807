# SPDX-License-Identifier: GPL-2.0-only

# What the user gives reaches the shell through the environment, unexpanded,
# so that any file name stays text.
unexport CASES FILE GPU ROUNDS SEED TREE TESTS
export TBSTREAM_ARG_CASES := $(value CASES)
export TBSTREAM_ARG_FILE := $(value FILE)
export TBSTREAM_ARG_GPU := $(value GPU)
export TBSTREAM_ARG_ROUNDS := $(value ROUNDS)
export TBSTREAM_ARG_SEED := $(value SEED)
export TBSTREAM_ARG_TREE := $(value TREE)
export TBSTREAM_ARG_TESTS := $(value TESTS)
$(foreach name,PREFIX DESTDIR BINDIR LIBDIR INCLUDEDIR SYSCONFDIR,\
	$(if $(value $(name)),$(eval override export $(name) := $$(value $(name)))))
MAKEOVERRIDES :=

tree = $${TBSTREAM_ARG_TREE:+"--tree=$$TBSTREAM_ARG_TREE"}

.PHONY: help demo install test lint rocm bench soak
.NOTPARALLEL:

help:
	@echo 'make demo [FILE=PATH]               send a file between two emulated hosts'
	@echo 'make install [PREFIX=] [DESTDIR=]   the library and the tbstream command'
	@echo 'make test [TESTS=NAMES] [TREE=DIR]  lint, script tests, KUnit and kselftests'
	@echo 'make lint [TREE=DIR]                the static checks alone'
	@echo 'make rocm [GPU=NAME] [TREE=DIR]     build the HIP selftest'
	@echo 'make bench [CASES=NAMES]            compare trunks with TCP and stock streams'
	@echo 'make soak [SEED=N] [ROUNDS=N]       mix traffic and faults on the debug kernel'

demo:
	@scripts/demo $${TBSTREAM_ARG_FILE:+-- "$$TBSTREAM_ARG_FILE"}

install:
	@scripts/install

test:
	@set -f; scripts/test $(tree) $$TBSTREAM_ARG_TESTS

lint:
	@scripts/test $(tree) lint

rocm:
	@scripts/rocm $(tree) "--gpu=$$TBSTREAM_ARG_GPU"

bench:
	@set -f; scripts/bench $(tree) $$TBSTREAM_ARG_CASES

soak:
	@scripts/selftest $(tree) --kernels=debug --speed=80 --timeout=0 \
		"--env=TB_SOAK_SEED=$${TBSTREAM_ARG_SEED:-1}" \
		"--env=TB_SOAK_ROUNDS=$${TBSTREAM_ARG_ROUNDS:-1000}" -- 'trunk_fault soak'
