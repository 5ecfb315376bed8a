site_name: bayeskit
theme:
  name: material
  font: false
markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true
validation:
  omitted_files: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            separate_signature: true
            show_source: false
nav:
  - index.md
  - Models:
      - regression.md
      - formulas.md
      - nonlinear.md
      - smooths.md
      - likelihoods.md
      - survival.md
      - weights.md
      - autocorrelation.md
      - priors.md
      - gaussian-processes.md
      - kernels.md
      - networks.md
  - Using a fit:
      - effects.md
      - comparing.md
      - cross-validation.md
      - workflow.md
      - plots.md
  - Files:
      - command.md
      - saving.md
      - datasets.md
  - Other tools:
      - metrics.md
      - entropy.md
      - processes-and-layers.md
  - Background:
      - coming-from.md
      - methods.md
      - architecture.md
      - benchmarks.md
  - API reference:
      - reference/models.md
      - reference/predictions.md
      - reference/comparison.md
      - reference/likelihoods.md
      - reference/priors.md
      - reference/kernels.md
      - reference/workflow.md
      - reference/data.md
      - reference/metrics.md
