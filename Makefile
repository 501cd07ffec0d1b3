# Every target does its own set-up, in a private environment. See docs/development.md.

# A version or a path, as in `make test PYTHON=3.13`. Each gets an environment of its own.
PYTHON =
PYTEST_ARGS ?=

VENV := .venv$(addprefix -,$(subst /,-,$(PYTHON)))
BIN := $(VENV)/bin
UV := $(shell command -v uv || echo .venv-uv/bin/uv)
INSTALL := "$(UV)" pip install --quiet --python $(VENV) $(addprefix --find-links ,$(PIP_FIND_LINKS))
# uv sees only the active one of pyenv's Pythons, unless the others are on the path.
PYENV_PATH := $(subst $() ,,$(addprefix :,$(wildcard $(or $(PYENV_ROOT),$(HOME)/.pyenv)/versions/3.1*/bin)))
CREATE := PATH="$$PATH$(PYENV_PATH)" "$(UV)" venv --quiet --no-project $(VENV) --python

# uv does not compile what it installs. With no bytecode kept, importing TensorFlow takes three times as long.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow lint flags install dev parity portable venv uv

demo: install
	$(BIN)/python run_classifier.py --demo

test: MARKS = not slow
test-slow: MARKS = slow
test test-slow: dev
	$(BIN)/python -m pytest --numprocesses=logical --maxprocesses=8 --dist=worksteal -m "$(MARKS)" $(PYTEST_ARGS)

# mypy and import-linter go by folders, so they get a copy of the source in its installed layout.
AS_INSTALLED := build/lint
lint: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@rm -rf $(AS_INSTALLED)/xltune && mkdir -p $(AS_INSTALLED)
	@cp -Rp xltune run_classifier.py pyproject.toml $(AS_INSTALLED) && cp -Rp data modeling processors $(AS_INSTALLED)/xltune
	cd $(AS_INSTALLED) && "$(CURDIR)/$(BIN)/mypy"
	cd $(AS_INSTALLED) && "$(CURDIR)/$(BIN)/lint-imports"

flags: install
	$(BIN)/python -m xltune.cli.reference > $(VENV)/flags.md
	mv $(VENV)/flags.md flags.md

venv: $(VENV)/pyvenv.cfg
install: $(VENV)/install.done
dev: $(VENV)/dev.done
parity: $(VENV)/parity.done

# Beam's pins conflict with ours. The tests run a portable folder's programs here, if XLTUNE_PORTABLE_PYTHON is set.
portable: | $(VENV)/pyvenv.cfg uv
	@"$(UV)" venv --quiet --no-project --allow-existing --python $(VENV) .venv-portable
	@"$(UV)" pip install --quiet --python .venv-portable -r xltune/export/programs/requirements.txt "apache-beam[tfrecord]"
	@echo "export XLTUNE_PORTABLE_PYTHON=$(CURDIR)/.venv-portable/bin/python"

$(VENV)/install.done: requirements.txt pyproject.toml setup.py | $(VENV)/pyvenv.cfg uv
	@echo "Installing TensorFlow and the other requirements into $(VENV). This takes about a minute, once."
	$(INSTALL) -r requirements.txt -e ".[demo]"
	@touch $@

$(VENV)/dev.done: requirements-dev.txt $(VENV)/install.done | uv
	$(INSTALL) -r $<
	@touch $@

$(VENV)/parity.done: requirements-parity.txt $(VENV)/dev.done | uv
	$(INSTALL) -r $<
	@touch $@

# TPUEstimator needs Python 3.11 or 3.10: first an installed one, then one that uv downloads, else any that is here.
$(VENV)/pyvenv.cfg: | uv
ifdef PYTHON
	@$(CREATE) "$(PYTHON)"
else
	@$(CREATE) 3.11 --no-python-downloads 2>/dev/null || $(CREATE) 3.10 --no-python-downloads 2>/dev/null || \
	UV_HTTP_RETRIES=0 $(CREATE) 3.11 2>/dev/null || { \
	echo "Python 3.11 is not available: using the newest TensorFlow, which has only the strategy engine."; \
	$(CREATE) ">=3.10"; }
endif

# Some Pythons come without pip, and Debian's without venv.
uv:
	@test -x "$(UV)" || python3 -m pip install --quiet --no-user --target .venv-uv uv==0.13.15 2>/dev/null || \
	{ python3 -m venv --clear .venv-uv && .venv-uv/bin/python -m pip install --quiet uv==0.13.15; }
