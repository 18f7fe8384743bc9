site_name: tilery
site_dir: build/site
hooks: [docs/pages_from_outside.py]
exclude_docs: "*.py\n__pycache__"
use_directory_urls: false

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, search.highlight]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/compiled_docstrings.py]
            filters: ["!^_"]
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            merge_init_into_class: true
            docstring_section_style: list
            docstring_options: { warn_missing_types: false, returns_multiple_items: false }

nav:
  - Start: index.md
  - Installing: install.md
  - Bring your own:
      - llama.cpp: llama.md
      - A model to quantise: quantize.md
      - GPTQ and AWQ checkpoints: checkpoints.md
      - Quantised layers: layers.md
      - Other libraries' calls: fronts.md
      - transformers: transformers.md
      - flash-attn: flash_attn.md
      - spconv: spconv.md
      - DeepEP: deep_ep.md
      - Training: training.md
      - torch.compile: compile.md
      - An Ascend operator: emulate.md
  - Operators:
      - Rules for all: operators.md
      - Attention: attention.md
      - Low-bit matmul: lut_matmul.md
      - Quantised weights: weights.md
      - Quantised experts: experts.md
      - Sparse convolution: sparse_conv3d.md
      - Routing: dispatch_layout.md
      - Row repeat: feeds_repeat.md
  - Hardware:
      - CPUs: cpus.md
      - GPUs: gpu.md
      - Plans: plans.md
      - Ascend tilings: ascend.md
      - Performance: performance.md
  - Reference:
      - Python operators: reference/tilery.md
      - Python for Ascend: reference/ascend.md
      - PyTorch layers: reference/nn.md
      - Python fronts: reference/compat.md
      - C and C++: c.md
      - Command line: cli.md
      - Changelog: CHANGELOG.md
  - Developing:
      - Contributing: CONTRIBUTING.md
      - Architecture: architecture.md
