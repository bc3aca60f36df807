# SPDX-License-Identifier: GPL-2.0-only

# What the user gives reaches the shell through the environment, unexpanded,
# so that any file name stays text.
unexport CASES FILE GPU KDIR MINUTES ROUNDS SEED TREE TESTS
export TBSTREAM_ARG_CASES := $(value CASES)
export TBSTREAM_ARG_FILE := $(value FILE)
export TBSTREAM_ARG_GPU := $(value GPU)
export TBSTREAM_ARG_KDIR := $(value KDIR)
export TBSTREAM_ARG_MINUTES := $(value MINUTES)
export TBSTREAM_ARG_ROUNDS := $(value ROUNDS)
export TBSTREAM_ARG_SEED := $(value SEED)
export TBSTREAM_ARG_TREE := $(value TREE)
export TBSTREAM_ARG_TESTS := $(value TESTS)
unexport CHECKS FIRST ONTO OUT SIGNOFF
export TBSTREAM_ARG_CHECKS := $(value CHECKS)
export TBSTREAM_ARG_FIRST := $(value FIRST)
export TBSTREAM_ARG_ONTO := $(value ONTO)
export TBSTREAM_ARG_OUT := $(value OUT)
export TBSTREAM_ARG_SIGNOFF := $(value SIGNOFF)
$(foreach name,PREFIX DESTDIR BINDIR LIBDIR INCLUDEDIR SYSCONFDIR,\
	$(if $(value $(name)),$(eval override export $(name) := $$(value $(name)))))
MAKEOVERRIDES :=

tree = $${TBSTREAM_ARG_TREE:+"--tree=$$TBSTREAM_ARG_TREE"}

.PHONY: help demo demo-llm install uninstall test test-all lint rocm bundle bench soak
.PHONY: check-series mail
.PHONY: fuzz coverage
.PHONY: modules deb rpm dist dkms-install dkms-uninstall
.NOTPARALLEL:

# These run as root, whose files the user could not remove from the checkout.
install dkms-install dkms-uninstall: export PYTHONDONTWRITEBYTECODE := 1

help:
	@echo 'make demo [FILE=PATH]               send a file between two emulated hosts'
	@echo 'make demo-llm                       run a language model over both, through RDMA'
	@echo 'make install [PREFIX=] [DESTDIR=]   the library and the tbstream command'
	@echo 'make uninstall [PREFIX=]            remove those, but not your settings'
	@echo 'make modules [KDIR=] [OUT=]         the modules, for the running kernel'
	@echo 'make deb, rpm [OUT=]                packages of all three'
	@echo 'make dist [OUT=]                    a source archive that needs no network'
	@echo 'make dkms-install, dkms-uninstall   the modules, on any distribution'
	@echo 'make test [TESTS=NAMES] [TREE=DIR]  lint, script tests, KUnit and kselftests'
	@echo 'make test-all [TESTS=] [TREE=]      the same, and the slow tests that CI leaves out'
	@echo 'make lint [TREE=DIR]                the static checks alone'
	@echo 'make rocm [GPU=NAME] [TREE=DIR]     build the HIP selftest'
	@echo 'make bundle [GPU=NAME] [TREE=DIR]   pack the tests and the report for real hosts'
	@echo 'make bench [CASES=NAMES]            compare trunks with TCP and stock streams'
	@echo 'make soak [SEED=N] [ROUNDS=N]       mix traffic and faults on the debug kernel'
	@echo 'make check-series [CHECKS=NAMES]    build each patch, and other configurations'
	@echo 'make mail [ONTO=DIR] [SIGNOFF=yes]  render the postings; never sends'
	@echo 'make fuzz [SEED=N] [MINUTES=N]      fuzz the ioctls, messages and properties'
	@echo 'make coverage [TREE=DIR]            count the new kernel lines that tests run'

demo:
	@scripts/demo $${TBSTREAM_ARG_FILE:+-- "$$TBSTREAM_ARG_FILE"}

demo-llm:
	@scripts/demo-llm

install:
	@scripts/install

uninstall:
	@sh tools/system/install.sh --remove

modules deb rpm dist dkms-install dkms-uninstall:
	@scripts/package $@ "--kdir=$$TBSTREAM_ARG_KDIR" "--out=$$TBSTREAM_ARG_OUT"

test:
	@set -f; scripts/test $(tree) $$TBSTREAM_ARG_TESTS

test-all:
	@set -f; scripts/test --all $(tree) $$TBSTREAM_ARG_TESTS

lint:
	@scripts/test $(tree) lint

check-series:
	@set -f; scripts/check-series $$TBSTREAM_ARG_CHECKS

mail:
	@scripts/mail $${TBSTREAM_ARG_OUT:+"--out=$$TBSTREAM_ARG_OUT"} \
		$${TBSTREAM_ARG_ONTO:+"--onto=$$TBSTREAM_ARG_ONTO"} \
		$${TBSTREAM_ARG_FIRST:+"--first=$$TBSTREAM_ARG_FIRST"} \
		"--signoff=$${TBSTREAM_ARG_SIGNOFF:-no}"

fuzz:
	@set -f; scripts/fuzz $(tree) "--seed=$${TBSTREAM_ARG_SEED:-1}" \
		"--minutes=$${TBSTREAM_ARG_MINUTES:-20}" -- $$TBSTREAM_ARG_CASES

coverage:
	@scripts/coverage $(tree)

rocm:
	@scripts/rocm $(tree) "--gpu=$$TBSTREAM_ARG_GPU"

bundle:
	@scripts/bundle $(tree) "--gpu=$$TBSTREAM_ARG_GPU"

bench:
	@set -f; scripts/bench $(tree) $$TBSTREAM_ARG_CASES

soak:
	@scripts/selftest $(tree) --kernels=debug --speed=80 --timeout=0 \
		"--env=TB_SOAK_SEED=$${TBSTREAM_ARG_SEED:-1}" \
		"--env=TB_SOAK_ROUNDS=$${TBSTREAM_ARG_ROUNDS:-100}" -- trunk_soak
