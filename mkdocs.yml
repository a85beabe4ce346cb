site_name: vbjax
site_description: Variational Bayesian modelling of brain and behaviour on JAX
use_directory_urls: false  # so that the site also opens from a folder
strict: true
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

markdown_extensions: [pymdownx.superfences, pymdownx.highlight, {toc: {permalink: true}}]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            # Docstrings describe related arguments together, and those that pass through **options.
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            members_order: source
            separate_signature: true
            filters: ["!^_"]

nav:
  - Quick start: index.md
  - fMRI:
      - dcm.md
      - dcm-priors.md
      - dcm-variants.md
      - spectral.md
      - files.md
      - study.md
      - prior-search.md
  - Behaviour and your own models:
      - behaviour.md
      - models.md
  - Neural populations:
      - latents.md
  - For any model:
      - fitting.md
      - checking.md
      - group.md
      - peb.md
      - planning.md
      - report.md
      - clusters.md
  - Coming from:
      - SPM: spm.md
      - VBA: vba.md
      - mDLAG: mdlag.md
  - Reference:
      - methods.md
      - reference.md
      - command-line.md
      - saved-files.md
      - limits.md
      - benchmarks.md
      - group-results.md
      - suite.md
      - architecture.md
