# The Python package's tests. Their environment holds only what the package needs.

PYTHON_ENV := $(call venv,python,python/tests/requirements.txt)

.PHONY: python-env

python-env: $(PYTHON_ENV)/ready
	@echo $(PYTHON_ENV)

$(PYTHON_ENV)/ready:
	$(call install_venv,python/tests/requirements.txt)
