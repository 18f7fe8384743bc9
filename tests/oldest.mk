# make test-oldest   a short suite, on the oldest release of each library that pyproject.toml allows
#
# It needs Python 3.11: the oldest NumPy has no wheel for a later one.

OLDEST := build/oldest
OLDEST_PIP = $(VENV)/bin/python -m pip --python $(OLDEST)/venv/bin/python install --quiet --no-compile
OLDEST_TESTS := $(patsubst %,tests/python/test_%.py,arrays cli files gradients lut_linear_module \
  imported_checkpoints odd_tensors page quantize quantized_experts quantizer torch_ops tracing versions \
  flash_attn_layers sparse_training)
# The fronts' other tests need newer architectures, or a newer compiler.
OLDEST_TESTS += $(addprefix tests/python/test_transformers.py::test_, \
  windows_caps_sinks_and_encoders_match_eager_attention an_additive_mask_works_unless_it_holds_biases \
  a_model_with_attention_code_of_its_own_is_refused autocast_gives_what_it_does_with_sdpa)
OLDEST_TESTS += $(addprefix tests/python/test_flash_attn.py::test_, \
  varlen_packed_with_gaps_and_as_vllm_calls_it the_cache_call_rotates_appends_and_attends)
# These start processes or fetch models, which takes long and shows nothing more.
OLDEST_SLOW := example or sigterm or spawned or real_process or generates or two_ranks

.PHONY: test-oldest oldest-suite

test-oldest: $(OLDEST)/pins.txt
	rm -f $(OLDEST)/*.whl
	$(VENV)/bin/python -m pip wheel --quiet --no-deps --no-build-isolation --wheel-dir $(OLDEST) \
	  --config-settings=build-dir=build/main .
	$(OLDEST_PIP) --no-deps --force-reinstall $(OLDEST)/*.whl
	$(MAKE) oldest-suite

oldest-suite:
	$(OLDEST)/venv/bin/python -m pytest $(OLDEST_TESTS) -k 'not ($(OLDEST_SLOW))'

# Kept between runs, since PyTorch takes gigabytes.
$(OLDEST)/pins.txt: $(VENV)/build-tools tests/oldest_requirements.py
	$(PYTHON) -m venv --clear --without-pip $(OLDEST)/venv
	$(VENV)/bin/python tests/oldest_requirements.py > $@.new
	$(OLDEST_PIP) --requirement $@.new gguf hypothesis pytest
	mv $@.new $@
