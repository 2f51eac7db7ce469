# The Python package's targets, included by the Makefile. ARGS goes to pytest or to the benchmark.

.PHONY: python test-python test-torch test-torch-oldest test-paddle test-paddle-oldest test-onnx test-onnx-oldest \
  wheels test-wheels test-install test-cudnn-newest bench bench-applications bench-graph bench-onnx bench-compile bench-cliffs

# The development venv's Python, once it has these groups of python/requirements/.
venv = $(or $(shell $(PYTHON) -B python/scripts/environment.py $(1)),$(error Could not set up the Python environment))
pytest = PYTHONPATH=$(abspath $(BUILD))/python OMP_WAIT_POLICY=passive $(call venv,$(1)) -m pytest $(2) $(ARGS)

python:
	@grep -qsx 'KERNELS_PYTHON:BOOL=ON' $(BUILD)/CMakeCache.txt || \
	  $(MAKE) configure OPTIONS="$(OPTIONS) -DKERNELS_PYTHON=ON -DPython_EXECUTABLE=$(call venv,base)"
	$(MAKE) build TARGET=python

test-python: python
	$(call pytest,base,tests/python/package)

test-torch: python
	$(call pytest,base torch,tests/python/torch_bridge tests/python/torch_adapter tests/python/torch_compile)

test-torch-oldest: python
	$(call pytest,base torch-oldest,tests/python/torch_bridge tests/python/torch_adapter tests/python/torch_compile)

test-paddle: python
	$(call pytest,base paddle,tests/python/paddle_peer tests/python/paddle_adapter)

test-paddle-oldest: python
	$(call pytest,base paddle-oldest,tests/python/paddle_adapter)

test-onnx: python
	$(call pytest,base torch onnx export applications,tests/python/onnx_provider)

test-onnx-oldest: python
	$(call pytest,base onnx-oldest,tests/python/onnx_provider)

# The GPU plugin's stand-in tests, on the cuDNN that the newest PyTorch brings.
test-cudnn-newest: build
	KERNELS_CUDNN_PATH="$$($(call venv,base torch) -c 'import nvidia.cudnn as it; print(it.__path__[0])')/lib" \
	  ctest --preset $(PRESET) --parallel $(JOBS) -R '^gpu_(stand_in|probe)_test'

test-install:
	$(call pytest,base,tests/python/install/test_install.py)

wheels:
	$(PYTHON) -B python/scripts/wheels.py $(OPTIONS)

test-wheels: wheels
	$(call pytest,base,tests/python/install/test_wheels.py)

bench: python $(if $(ARGS),,bench-graph bench-onnx bench-compile)
	$(call venv,base torch paddle onnx bench) -m bench --build $(BUILD) $(ARGS)

bench-applications: python
	PYTHONPATH=$(abspath $(BUILD))/python $(call venv,base torch onnx bench applications applications-alone) \
	  -m bench.applications $(ARGS)

bench-graph: python
	$(MAKE) build TARGET=bench_graph
	OMP_PROC_BIND=true $(BUILD)/bin/bench_graph $(ARGS)

bench-onnx: python
	$(MAKE) build TARGET=bench_graph
	PYTHONPATH=$(abspath $(BUILD))/python $(call venv,base torch onnx export applications openvino-alone) \
	  -m bench.engines --build $(BUILD) $(ARGS)

bench-compile: python
	PYTHONPATH=$(abspath $(BUILD))/python $(call venv,base torch) -m bench.compiled $(ARGS)

bench-cliffs: python
	PYTHONPATH=$(abspath $(BUILD))/python $(call venv,base torch) -m bench.cliffs $(ARGS)
