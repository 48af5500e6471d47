site_name: lowrank_sdp
site_description: Low-rank semidefinite programming with certificates
use_directory_urls: false # so that the built site opens from disk
strict: true
validation:
  omitted_files: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false # readers' browsers fetch nothing from elsewhere

extra_css: [tables.css]

markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: { warnings: false }
            docstring_section_style: list
            heading_level: 3
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_toc_entry: false
            show_source: false

nav:
  - index.md
  - Core:
      - problems.md
      - solvers.md
      - certificates.md
      - rounding.md
      - cvxpy.md
  - Applications:
      - fair_pca.md
      - maxcut.md
      - localization.md
      - mvu.md
      - alignment.md
      - atomic_norm.md
      - microscopy.md
      - sketch.md
  - Running it:
      - command_line.md
      - files.md
      - cluster.md
  - Reference:
      - api.md
      - architecture.md
      - benchmarks.md
