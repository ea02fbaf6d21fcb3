PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
DATA ?= $(or $(TMPDIR),/tmp)/graphs

# DGL's last working wheel is labelled for Python 3.11, but reaches its library through ctypes on any other.
add_dgl = $(1)/bin/pip install --quiet dgl==1.1.3 --no-deps --python-version 3.11 --only-binary :all: --target $(1)/lib/python3*/site-packages

.PHONY: setup demo test lint peers benchmarks gpu

setup: .venv/installed

.venv/installed: setup.cfg constraints.txt .python-version
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	$(call add_dgl,.venv)
	touch $@

demo: setup
	$(BIN)/python -m subgcon.jobs.demo demo-output

test: setup
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder
	SUBGCON_TEST_GPUS=1 $(BIN)/python -m pytest --quiet tests/stages/test_gpu.py

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# PyG's compiled samplers and GraphBolt each need a torch of their own. The first needs micromamba.
peers: setup .peers/racing .peers/pyg .peers/graphbolt

# gensim and KaMinPar have no build for Python 3.14, so subgcon meets them on 3.13.
.peers/racing:
	python3.13 -m venv $@
	$@/bin/pip install --quiet --constraint constraints.txt --ignore-requires-python --editable . \
		kaminpar implicit pycleora fastnode2vec torchbiggraph torch_geometric 'setuptools<81'
	$(call add_dgl,$@)

.peers/pyg:
	micromamba create --quiet --yes --prefix ./$@ --channel conda-forge \
		python=3.11 'pytorch=2.7.1=cpu*' pyg-lib pytorch_sparse pytorch_geometric

.peers/graphbolt:
	python3.11 -m venv $@
	$@/bin/pip install --quiet dgl==2.1.0 torch==2.2.1 torchdata==0.7.1 'numpy<2' pandas pydantic pyyaml setuptools

benchmarks: peers
	for name in race partition_peers; do .peers/racing/bin/python -m benchmarks.$$name --data $(DATA) || exit; done
	for name in rows training export sampling; do $(BIN)/python -m benchmarks.$$name --data $(DATA) || exit; done

# For a machine with a GPU. It uses python3 as it is, which needs PyG but neither Ray nor DGL.
gpu:
	SUBGCON_TEST_GPUS=1 python3 -m pytest --quiet --noconftest tests/stages/test_gpu.py
	python3 -m benchmarks.rows --data $(DATA) --device cuda --graphs nested-10M
	PYG_PYTHON=python3 python3 -m benchmarks.training --data $(DATA) --device cuda --graphs 1M
	python3 -m benchmarks.export --data $(DATA) --device cuda --graphs 1M
